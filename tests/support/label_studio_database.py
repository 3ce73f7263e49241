"""Spares a new workspace Label Studio's migrations, which take over a minute."""

import sqlite3
from contextlib import closing

from annotator.backup import LABEL_STUDIO_DATABASE

TABLES_FILLED_BY_MIGRATIONS = {
    "auth_permission",
    "core_asyncmigrationstatus",
    "django_content_type",
    "django_migrations",
}


def copy_empty_database(source_workspace, target_workspace):
    """Copy Label Studio's database as its migrations left it: without users, projects or tasks."""
    target_workspace.label_studio_directory.mkdir()
    source_path, target_path = (
        workspace.label_studio_directory / LABEL_STUDIO_DATABASE
        for workspace in (source_workspace, target_workspace)
    )
    with (
        closing(sqlite3.connect(source_path, timeout=60)) as source,
        closing(sqlite3.connect(target_path)) as target,
    ):
        source.backup(target)
        tables = target.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        for name in {name for (name,) in tables} - TABLES_FILLED_BY_MIGRATIONS:
            target.execute(f'DELETE FROM "{name}"')
        target.commit()
