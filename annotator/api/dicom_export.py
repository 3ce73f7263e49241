"""`export_dicom`, which returns a workspace's results to the hospital as DICOM objects."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from annotator.api.arguments import StrPath, parse_task
from annotator.api.workspace import Workspace
from annotator.exporting.dicom.destinations import open_destination
from annotator.exporting.dicom.export import DicomExporter, DicomExportResult
from annotator.imaging.dicomweb.server import Credentials, PacsServer, is_url
from annotator.imaging.dicomweb.source import PacsSource, Source, partition_sources
from annotator.imaging.discovery.scan import find_files, scan_files
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task

_TASKS = (Task.STENOSIS, Task.VESSELS, Task.SEGMENTS)
_DESTINATION_PREFIX = "ANNOTATOR_DESTINATION"


def export_dicom(
    originals: Source | Iterable[Source],
    *,
    workspace: Workspace | StrPath | None = None,
    output_directory: StrPath | None = None,
    to: str | PacsSource | None = None,
    ca_file: StrPath | None = None,
    task: Task | str = Task.STENOSIS,
    readers_only: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> DicomExportResult:
    """Write DICOM SEG and TID 1500 reports that refer to `originals`, with the patients' identity.

    Args:
        originals: The DICOM files, directories or PACS queries that were added to `workspace`.
        output_directory: A new or empty directory outside any workspace.
        to: Instead, a DICOMweb URL, or a `PacsSource` whose server and login are used.
        ca_file: A private certificate authority for the URL `to`.
        readers_only: Omit the unread instances, which otherwise get the served model's output.

    Returns:
        The counts of objects, what was left out in `notes`, and failures in `errors`.
    """
    if (task := parse_task(task)) not in _TASKS:
        raise UserError(f"--task {task} is not one of {', '.join(_TASKS)}; see `annotator export`")
    paths, pacs_sources = partition_sources(originals)
    destination: Path | PacsServer
    if output_directory and not to and not is_url(output_directory):
        destination = Path(output_directory)
    elif to and not output_directory:
        destination = _resolve_server(to, pacs_sources, Path(ca_file) if ca_file else None)
    else:
        raise UserError("give either --out DIR or --to URL")
    context = (workspace if isinstance(workspace, Workspace) else Workspace(workspace)).context
    files = [f for f in find_files(paths) if not f.resolve().is_relative_to(context.directory)]
    scan_results = chain(
        scan_files(iterate_with_progress(files, progress, "files")),
        *(source.scan(progress) for source in pacs_sources),
    )
    with open_destination(destination) as store_object:
        exporter = DicomExporter(context, task, store_object, readers_only=readers_only)
        return exporter.export_originals(scan_results)


def _resolve_server(
    to: str | PacsSource, sources: Sequence[PacsSource], ca_file: Path | None
) -> PacsServer:
    """Return the server of `to`. It never gets the login of a source on another host or port."""
    if isinstance(to, PacsSource):
        return to.server
    if not sources:
        return PacsServer(to, ca_file=ca_file)
    server = PacsServer(to, ca_file=ca_file, environment_prefix=_DESTINATION_PREFIX)
    for source in sources:
        is_same_origin = urlsplit(source.server.url)[:2] == urlsplit(server.url)[:2]
        if is_same_origin and server.credentials == Credentials():
            return PacsServer(to, source.server.credentials, ca_file or source.server.ca_file)
    return server
