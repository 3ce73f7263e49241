"""Consistent backups of a workspace that is in use."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from annotator.store.database import DATABASE_FILE_NAME, copy_rows, open_file_database
from annotator.workspace import SETTINGS_FILE_NAME, WorkspaceContext
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.files import stage_directory
from learners.protocol import ProgressCallback, ignore_progress

LABEL_STUDIO_DATABASE = "label_studio.sqlite3"
_TRANSIENT_DIRECTORIES = ("locks", "logs", "rounds", "audit", "submissions")
_SKIPPED_FILE_PATTERN = re.compile(
    rf"annotator\.(db|moved)|{re.escape(LABEL_STUDIO_DATABASE)}|.*\.partial$"
)
_DATABASE_URL_PATTERN = re.compile(r"^(?=\s*database_url\s*=).*$", re.MULTILINE)


def back_up_workspace(
    workspace: WorkspaceContext,
    output_directory: Path,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Copy `workspace` atomically to `output_directory`, as a workspace that uses SQLite.

    The database is copied first. Every file that its rows name was written before them, and the
    next sync catches up with a Label Studio database that is newer.
    """
    output_directory = output_directory.resolve()
    if output_directory.is_relative_to(workspace.directory):
        raise UserError(
            f"the backup directory {output_directory} is inside the workspace, "
            "and would be lost with it"
        )
    with stage_directory(output_directory) as staging_directory:
        output_directory.chmod(0o700)
        engine = open_file_database(staging_directory / DATABASE_FILE_NAME)
        copy_rows(workspace.engine, engine)
        engine.dispose()
        _copy_label_studio_database(
            workspace, staging_directory / workspace.label_studio_directory.name
        )
        _copy_files(workspace, staging_directory, progress)
        _remove_database_url(staging_directory / SETTINGS_FILE_NAME)


def _remove_database_url(settings_path: Path) -> None:
    settings = settings_path.read_text("utf-8-sig")
    settings_path.write_text(_DATABASE_URL_PATTERN.sub("", settings), "utf-8")


def _copy_label_studio_database(workspace: WorkspaceContext, output_directory: Path) -> None:
    if (source_path := workspace.label_studio_directory / LABEL_STUDIO_DATABASE).exists():
        output_directory.mkdir()
        with (
            closing(sqlite3.connect(source_path, timeout=60)) as source,
            closing(sqlite3.connect(output_directory / LABEL_STUDIO_DATABASE)) as target,
        ):
            source.backup(target)


def _copy_files(
    workspace: WorkspaceContext, staging_directory: Path, progress: ProgressCallback
) -> None:
    entries = [
        entry for entry in workspace.directory.iterdir() if entry.name not in _TRANSIENT_DIRECTORIES
    ]
    files = [file for entry in entries for file in (entry, *entry.rglob("*")) if file.is_file()]
    for file in iterate_with_progress(files, progress, "copying"):
        if not _SKIPPED_FILE_PATTERN.match(file.name):
            target = staging_directory / file.relative_to(workspace.directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, target)
