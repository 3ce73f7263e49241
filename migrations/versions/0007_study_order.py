"""Add the shifted start of a series' study, which orders a patient's studies."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("series", sa.Column("shifted_study_day", sa.Double()))
