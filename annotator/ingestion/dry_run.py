"""A disposable copy of a workspace's database, so that a dry run takes the real code path."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from annotator.store.database import DATABASE_FILE_NAME, copy_rows, open_file_database
from annotator.workspace import SECRETS_FILE_NAME, WorkspaceContext
from learners.scratch import scratch_directory


@contextmanager
def open_scratch_workspace(source: WorkspaceContext | None) -> Iterator[WorkspaceContext]:
    """Yield a workspace with the rows, key and CT grids of `source`, or a new one for None."""
    with scratch_directory(Path(tempfile.gettempdir(), f"annotator-{uuid4().hex}")) as directory:
        if source:
            _copy_records(source, directory)
        workspace = WorkspaceContext(directory, database_url="")
        try:
            yield workspace
        finally:
            workspace.engine.dispose()


def _copy_records(source: WorkspaceContext, directory: Path) -> None:
    shutil.copy(source.secrets_file, directory / SECRETS_FILE_NAME)
    for model_directory in source.models_directory.iterdir():
        (directory / "models" / model_directory.name).mkdir(parents=True)
    if (volumes := source.directory / "volumes").exists():
        shutil.copytree(volumes, directory / "volumes", ignore=shutil.ignore_patterns("*.npy"))
    engine = open_file_database(directory / DATABASE_FILE_NAME)
    copy_rows(source.engine, engine)
    engine.dispose()
