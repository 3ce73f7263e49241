"""Withheld readings, the identity of Label Studio tasks, and pending changes to those tasks."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("readings", sa.Column("withheld_reasons", sa.JSON(), nullable=True))
    op.add_column(
        "consensus",
        sa.Column("is_withheld", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.add_column("entries", sa.Column("ls_task_created_at", sa.DateTime(), nullable=True))
    op.add_column("entries", sa.Column("ls_image_url_hash", sa.String(), nullable=True))
    for name in ("ls_task_deleted", "needs_blinding"):
        op.add_column(
            "entries", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.add_column(
        "projects",
        sa.Column("needs_repair", sa.Boolean(), nullable=False, server_default=sa.true()),
    )
    op.create_table(
        "task_deletions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("task", sa.String(20), nullable=False),
        sa.Column("frame_key", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
