"""Index the foreign keys for which deleting one row scanned a whole table."""

from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_index("ix_appraisals_frame_id", "appraisals", ["frame_id"])
    op.create_index("ix_consensus_frame_id", "consensus", ["frame_id"])
    op.create_index("ix_consensus_reading_id", "consensus", ["reading_id"])
    op.create_index("ix_readings_suggestion_id", "readings", ["suggestion_id"])
    op.create_index("ix_twins_earlier_id", "twins", ["earlier_id"])
