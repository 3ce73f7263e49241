"""Drop the patients' clinical values, which nothing reads."""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.drop_column("patients", "clinical")
