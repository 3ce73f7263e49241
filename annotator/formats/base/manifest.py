"""The export manifest, which stores the frame metadata that a format cannot represent."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from annotator.formats.base.label_files import read_label_file
from annotator.imaging.records import Acquisition, Split
from learners.regions import Regions
from learners.tasks import Task

MANIFEST_FILE_NAME = "annotator-manifest.json"
DATA_CARD_FILE_NAME = "README.md"


class ManifestEntry(BaseModel):
    """The metadata of one exported frame. The field names are JSON keys.

    `regions` are exact, and are valid only while the frame's label file still hashes to `digest`.
    """

    name: str
    split: Split | None = None
    patient: str | None = None
    study: str | None = None
    series: str | None = None
    site: str | None = None
    view: str | None = None
    acquisition: Acquisition = Acquisition()
    model_labelled: bool = False
    credit: str | None = None
    digest: str | None = None
    regions: Regions = ()


class ExportManifest(BaseModel):
    """The content of annotator-manifest.json. `frames` is keyed by the exported image's stem."""

    version: Literal[1]
    task: Task
    frames: dict[str, ManifestEntry]


def hash_labels(content: bytes) -> str:
    """Return a digest of `content` that ignores whitespace, which editors and git change."""
    return hashlib.sha256(b" ".join(content.split())).hexdigest()[:16]


def read_manifest(path: Path) -> ExportManifest:
    """Parse and validate the manifest at `path`."""
    return ExportManifest.model_validate(json.loads(read_label_file(path)))
