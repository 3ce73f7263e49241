"""Add a still's position in a sequence of consecutive stills."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("frames", sa.Column("sequence_id", sa.String()))
    op.add_column("frames", sa.Column("sequence_index", sa.Integer()))
    op.create_index("ix_frames_sequence_id", "frames", ["sequence_id"])
