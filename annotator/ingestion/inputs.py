"""Partitions the files under some paths into data sets, CT volumes and unlabelled files."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from annotator.formats import registry
from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.formats.volumes.mask_pairs import VolumeLayout
from annotator.formats.zip_datasets import UnpackedFiles, unpack_datasets
from annotator.imaging.dicomweb.source import PacsSource, PacsStudies, partition_sources
from annotator.imaging.discovery.scan import check_paths_exist, find_files
from annotator.imaging.errors import sanitize_errors
from annotator.imaging.records import LabelledDataset
from annotator.ingestion.options import AddOptions, MaskLayout
from learners.errors import UserError

_DOCUMENT_SUFFIXES = (".txt", ".json", ".xml", ".csv", ".yaml", ".yml", ".md", ".xlsx", ".pdf")


@dataclass(frozen=True)
class IngestionInputs:
    """The inputs of one `add`. Each file is in a data set, in `volumes` or unlabelled.

    Attributes:
        roots: The absolute paths that the user gave.
        unpacked: The temporary files of the zipped data sets.
        pacs_searches: The studies that each PACS query matched.
    """

    roots: Sequence[Path]
    datasets: Sequence[LabelledDataset]
    volumes: CtVolumeReader
    unlabelled_files: Sequence[Path]
    unpacked: UnpackedFiles
    pacs_searches: Sequence[PacsStudies]

    def get_source_path(self, path: PurePath | None) -> Path | None:
        """Return the absolute path at which the user sees a file, also inside an archive."""
        if path is None:
            return None
        # Unlike resolve(), this keeps the names of symbolic links.
        return Path(os.path.abspath(self.unpacked.get_original_path(Path(path))))  # noqa: PTH100

    def list_image_paths(self) -> list[Path]:
        """Return the source path of every file that may become a frame."""
        labelled = [frame.file for dataset in self.datasets for frame in dataset.frames]
        unlabelled = [
            path
            for file in self.unlabelled_files
            for path in _list_members(file) or [file]
            if path.suffix.lower() not in _DOCUMENT_SUFFIXES and not path.name.startswith(".")
        ]
        paths = (*labelled, *self.volumes.image_files, *unlabelled)
        return list(filter(None, map(self.get_source_path, paths)))


def check_input_paths(paths: Sequence[Path], workspace_directory: Path) -> None:
    """Raise `UserError` if a path is missing or in the workspace, whose files are never added."""
    check_paths_exist(paths)
    for path in paths:
        if path.resolve().is_relative_to(workspace_directory.resolve()):
            raise UserError(
                f"{path} is inside the workspace {workspace_directory}; "
                "--workspace needs a directory of its own"
            )


@contextmanager
def open_inputs(
    sources: Sequence[Path | PacsSource],
    options: AddOptions,
    workspace_directory: Path,
    *,
    allow_burned_in: bool = False,
) -> Iterator[IngestionInputs]:
    """Yield what is in `sources` and the mask layout's directories, outside the workspace.

    Zipped data sets stay unpacked until the context exits.
    """
    paths, pacs_sources = partition_sources(sources)
    layout, grouping = options.mask_layout, options.grouping
    if pacs_sources and not paths and (grouping.patient_pattern or grouping.metadata_path):
        raise UserError("--patient-pattern and --metadata match file paths, which a PACS lacks")
    pacs_searches = [source.search() for source in pacs_sources]
    roots = [*paths, layout.image_directory] if layout else list(paths)
    check_input_paths(roots, workspace_directory)
    excluded_paths = [workspace_directory]
    if grouping.metadata_path:
        excluded_paths.append(grouping.metadata_path.resolve())
    files = [
        file
        for file in find_files([*roots, layout.mask_directory] if layout else roots)
        if not any(map(file.resolve().is_relative_to, excluded_paths))
    ]
    image_layout, volume_layout = layout, None
    if layout and layout.task.spec.labels_slices:
        image_layout, volume_layout = None, VolumeLayout(**vars(layout))
    with unpack_datasets(files) as unpacked:
        volumes = CtVolumeReader(
            unpacked.files,
            allow_burned_in=allow_burned_in,
            empty_is_negative=options.empty_is_negative,
            layout=volume_layout,
        )
        datasets = _find_datasets(unpacked.files, image_layout, options.empty_is_negative)
        claimed_files = volumes.files.union(*(dataset.files for dataset in datasets))
        unlabelled_files = _exclude_files(unpacked.files, claimed_files)
        absolute_roots = [root.absolute() for root in roots]
        yield IngestionInputs(
            absolute_roots, datasets, volumes, unlabelled_files, unpacked, pacs_searches
        )


def _find_datasets(
    files: Sequence[Path], layout: MaskLayout | None, empty_is_negative: bool
) -> list[LabelledDataset]:
    if layout is None:
        return registry.find_data_sets(files, empty_is_negative=empty_is_negative)
    masks = registry.read_mask_directories(
        layout.image_directory,
        layout.mask_directory,
        layout.task,
        empty_is_negative=empty_is_negative,
    )
    other_files = _exclude_files(files, masks.files)
    return [masks, *registry.find_data_sets(other_files, empty_is_negative=empty_is_negative)]


def _exclude_files(files: Iterable[Path], excluded_files: Iterable[Path]) -> list[Path]:
    excluded_paths = {file.absolute() for file in excluded_files}
    return [file for file in files if file.absolute() not in excluded_paths]


def _list_members(path: Path) -> list[Path]:
    """Return the files in a ZIP archive. The scanner reports one that cannot be read."""
    if path.suffix.lower() == ".zip" and path.is_file():
        with suppress(UserError), sanitize_errors(), zipfile.ZipFile(path) as archive:
            names = [name.replace("\\", "/").lstrip("/") for name in archive.namelist()]
            return [path / name for name in names if not name.endswith("/")]
    return []
