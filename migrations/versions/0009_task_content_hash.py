"""Add the hash by which the sync recognises an unchanged Label Studio task."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("entries", sa.Column("ls_task_hash", sa.String()))
