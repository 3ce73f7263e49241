"""Imports, frame identifiers, studies, per-frame angles and the state of text blanking."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("study_id", "site", "view"):
        op.add_column("series", sa.Column(name, sa.String()))
    op.add_column("series", sa.Column("frame_angles_deg", sa.JSON(none_as_null=True)))
    op.add_column(
        "families", sa.Column("is_declared", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.add_column("frames", sa.Column("blanked_key", sa.String()))
    op.add_column("frames", sa.Column("is_deidentified", sa.Boolean()))
    op.create_index("ix_frames_blanked_key", "frames", ["blanked_key"])
    _create_identifiers()
    _create_imports()


def _create_identifiers() -> None:
    op.create_table(
        "frame_identifiers",
        sa.Column("value", sa.String(), primary_key=True),
        sa.Column("frame_id", sa.Integer(), sa.ForeignKey("frames.id"), primary_key=True),
        sa.Column("kind", sa.String(20), nullable=False),
    )
    op.create_index("ix_frame_identifiers_frame_id", "frame_identifiers", ["frame_id"])
    op.execute(
        "INSERT INTO frame_identifiers (value, frame_id, kind) "
        "SELECT series_id, id, 'series' FROM frames UNION ALL "
        "SELECT patient_id, frames.id, 'patient' FROM frames "
        "JOIN series ON series.id = series_id WHERE patient_id IS NOT NULL"
    )


def _create_imports() -> None:
    """Assign all existing frames and imported annotations to one import."""
    op.create_table(
        "imports",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("key", sa.String(), nullable=False, unique=True),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("added_at", sa.DateTime(), nullable=False),
    )
    op.create_table(
        "imported_frames",
        sa.Column("import_id", sa.Integer(), sa.ForeignKey("imports.id"), primary_key=True),
        sa.Column("frame_id", sa.Integer(), sa.ForeignKey("frames.id"), primary_key=True),
    )
    op.create_table(
        "imported_readings",
        sa.Column("import_id", sa.Integer(), sa.ForeignKey("imports.id"), primary_key=True),
        sa.Column("reading_id", sa.Integer(), sa.ForeignKey("readings.id"), primary_key=True),
        sa.Column("label_key", sa.String()),
    )
    op.create_index("ix_imported_frames_frame_id", "imported_frames", ["frame_id"])
    op.create_index("ix_imported_readings_reading_id", "imported_readings", ["reading_id"])
    op.execute(
        "INSERT INTO imports (key, description, added_at) "
        "SELECT '0.3.0', 'all that version 0.3.0 added', added_at FROM frames ORDER BY id LIMIT 1"
    )
    op.execute(
        "INSERT INTO imported_frames (import_id, frame_id) "
        "SELECT imports.id, frames.id FROM imports, frames"
    )
    op.execute(
        "INSERT INTO imported_readings (import_id, reading_id) "
        "SELECT imports.id, readings.id FROM imports, readings WHERE source LIKE 'import/%'"
    )
