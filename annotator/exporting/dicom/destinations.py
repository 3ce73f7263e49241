"""Where objects with a patient's identity go: a private directory, or a PACS (STOW-RS)."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset

from annotator.imaging.dicomweb.server import PacsServer, RequestError
from annotator.workspace import is_workspace
from learners.errors import UserError
from learners.files import stage_directory

# Takes the object, and a relative file path that identifies nobody.
type StoreObject = Callable[[Dataset, str], None]


@contextmanager
def open_destination(destination: Path | PacsServer) -> Iterator[StoreObject]:
    """Yield a function that stores one object. A directory is filled only if nothing is raised.

    Raises:
        UserError: The directory is in a workspace, or is not new or empty.
    """
    if isinstance(destination, PacsServer):
        yield lambda dataset, _: destination.request(partial(_send_object, dataset))
        return
    resolved = destination.resolve()
    if any(map(is_workspace, (resolved, *resolved.parents))):
        raise UserError(
            f"--out {destination} is inside a workspace, which must hold no patient's identity"
        )
    with stage_directory(destination) as directory:
        yield lambda dataset, name: _save_object(dataset, directory / name)


def _save_object(dataset: Dataset, path: Path) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        dataset.save_as(path, enforce_file_format=True)


def _send_object(dataset: Dataset, client: DICOMwebClient) -> None:
    """A server can answer with a success status and still list the object as failed."""
    response = client.store_instances([dataset])
    if failures := response.get("FailedSOPSequence"):
        reason = int(failures[0].get("FailureReason") or 0)
        raise RequestError(f"the server refused to store it, with failure reason {reason:04X}")
    stored_uids = [item.ReferencedSOPInstanceUID for item in response.ReferencedSOPSequence]
    if dataset.SOPInstanceUID not in stored_uids:
        raise ValueError("the response does not confirm the object")
