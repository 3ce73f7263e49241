"""The cost of deleting a row does not grow with the number of other rows."""

from unittest.mock import patch

from sqlalchemy import select

from annotator.store.queries.removal import delete_frames
from annotator.store.tables import Base, Frame
from tests.support.factories import add_stills, draw_texture

# These hold a few rows for each round, and `remove` deletes none of them.
SMALL_TABLE_NAMES = ("models", "servings")


def test_every_foreign_key_to_a_large_table_leads_an_index():
    """Without an index, the check of a foreign key scans its table for each deleted row."""
    unindexed = []
    for table in Base.metadata.tables.values():
        leading_names = {index.columns.keys()[0] for index in (table.primary_key, *table.indexes)}
        unindexed += [
            f"{table.name}.{key.parent.name}"
            for key in table.foreign_keys
            if key.column.table.name not in SMALL_TABLE_NAMES
            and key.parent.name not in leading_names
        ]
    assert unindexed == []


def test_delete_frames_updates_the_session_without_scanning_its_objects(store):
    add_stills(store, map(draw_texture, range(2)))
    with store.sessions.begin() as session:
        deleted_frame, kept_frame = session.scalars(select(Frame))
        with patch.object(session.identity_map, "all_states", return_value=[]) as list_all_states:
            delete_frames(session, [deleted_frame])
        assert list_all_states.call_count == 0
        assert (deleted_frame in session, kept_frame in session) == (False, True)
