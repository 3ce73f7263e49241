"""Whether a reading was changed after it was first submitted."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column(
        "readings", sa.Column("was_edited", sa.Boolean(), nullable=False, server_default=sa.false())
    )
