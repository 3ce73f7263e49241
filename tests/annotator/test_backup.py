import pytest
from sqlalchemy import select

from annotator.backup import back_up_workspace
from annotator.store.tables import Annotation, Base
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from tests.support.factories import (
    add_stills,
    annotate_frame,
    draw_texture,
    fetch_rows,
    make_lesion,
)


def test_back_up_workspace_copies_either_database_to_an_independent_workspace(store, tmp_path):
    url = store.settings.database_url
    (store.directory / "annotator.toml").write_text(f'queue_size = 7\ndatabase_url = "{url}"\n')
    first, second = add_stills(store, [draw_texture(1), draw_texture(2)])
    annotate_frame(store, first, make_lesion())
    back_up_workspace(store, tmp_path / "copy")
    copy = WorkspaceContext(tmp_path / "copy")
    for table in Base.metadata.sorted_tables:
        with store.engine.connect() as original, copy.engine.connect() as copied:
            query = select(table).order_by(*table.primary_key)
            assert copied.execute(query).all() == original.execute(query).all()
    assert (copy.read_frame(first) == draw_texture(1)).all()
    assert (copy.secrets, copy.settings.queue_size) == (store.secrets, 7)
    assert copy.secrets_file.stat().st_mode & 0o077 == copy.directory.stat().st_mode & 0o077 == 0
    annotate_frame(copy, second)
    assert len(fetch_rows(store, select(Annotation))) == 1


def test_back_up_workspace_rejects_a_non_empty_or_nested_directory(workspace, tmp_path):
    with pytest.raises(UserError, match="not an empty directory"):
        back_up_workspace(workspace, tmp_path)
    with pytest.raises(UserError, match="inside the workspace"):
        back_up_workspace(workspace, workspace.directory / "copy")
