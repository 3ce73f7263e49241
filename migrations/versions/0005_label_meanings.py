"""The label mapping, and the removal of predicted segments from outlines that were moved.

Version 0.3.0 copied a suggestion's segment to the region with the same id, wherever it lay. The
suggestion still holds the segment. One that remains counts as the model's, which is the default.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic import TypeAdapter

from learners.metrics.frame_scores import compute_dice_matrix
from learners.regions import Region

revision = "0005"
down_revision = "0004"

SAME_SITE_DICE = 0.5
_REGION = TypeAdapter(Region)
_READINGS = sa.table(
    "readings", sa.column("id"), sa.column("suggestion_id"), sa.column("regions", sa.JSON)
)
_SUGGESTIONS = sa.table("suggestions", sa.column("id"), sa.column("regions", sa.JSON))


def upgrade() -> None:
    op.create_table(
        "label_meanings",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("meaning", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    _remove_displaced_segments(op.get_bind())


def _remove_displaced_segments(connection: sa.Connection) -> None:
    """Oldest first, because an adjudication copies the regions of earlier readings."""
    query = (
        sa.select(_READINGS.c.id, _READINGS.c.regions, _SUGGESTIONS.c.regions)
        .join_from(_READINGS, _SUGGESTIONS, _SUGGESTIONS.c.id == _READINGS.c.suggestion_id)
        .where(sa.cast(_READINGS.c.regions, sa.Text).contains('"segment"'))
        .order_by(_READINGS.c.id)
    )
    displaced_regions: set[Region] = set()
    for reading_id, regions, served_regions in connection.execute(query).all():
        displaced_ids = [
            region_id
            for region_id in regions.keys() & served_regions.keys()
            if _is_displaced(regions[region_id], served_regions[region_id], displaced_regions)
        ]
        for region_id in displaced_ids:
            displaced_regions.add(_REGION.validate_python(regions[region_id]))
            del regions[region_id]["segment"]
        if displaced_ids:
            update = sa.update(_READINGS).where(_READINGS.c.id == reading_id)
            connection.execute(update.values(regions=regions))


def _is_displaced(region_json: Any, served_json: Any, displaced_regions: set[Region]) -> bool:
    region, served = map(_REGION.validate_python, (region_json, served_json))
    if region.segment is None or region.segment != served.segment:
        return False
    return (
        served in displaced_regions
        or compute_dice_matrix((served,), (region,))[0, 0] < SAME_SITE_DICE
    )
