"""Reports files that appear to contain labels, but that no format has claimed."""

import re
from pathlib import Path, PurePath

from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.reader import DatasetImporter
from annotator.imaging.discovery.file_types import belongs_to_viewer, read_prefix
from annotator.imaging.records import LabelledDataset

_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest", ".xml", ".csv", ".tsv", ".txt")
_BINARY_SUFFIXES = (".roi", ".npy", ".npz", ".mat", ".gif")
_GEOMETRY_NAME = (
    rb"(?:b(?:ounding|nd)?_?box(?:es)?|boxes|polygons?|points|all_points_x|coordinates|"
    rb"x_?min|xtl|segmentation|region_shape_attributes|(?:rectangle|polygon|brush)labels)"
)
_GEOMETRY_KEY = re.compile(rb'"%s"+\s*:|<%s[\s>]|\sxtl="' % ((_GEOMETRY_NAME,) * 2), re.IGNORECASE)
_GEOMETRY_COLUMN = re.compile(
    rb'(?:^|[,;\t])"?(?:%s|x1[",;\t ]+y1|x[",;\t ]+y[",;\t ]+w(?:idth)?)"?(?:[,;\t]|\r?$)'
    % _GEOMETRY_NAME,
    re.IGNORECASE | re.MULTILINE,
)
# Matches only the first line: below a header with other column names, numbers are metadata.
_IMAGE_WITH_NUMBERS = re.compile(
    rb'\A.*\.(?:png|jpe?g|bmp|tiff?)"?(?:[,;\t ]+[a-z]+)?(?:[,;\t ]+[\d.]+){4}', re.IGNORECASE
)
_ROW_OF_NUMBERS = re.compile(rb"^(?:\w+[,;\t ]+)?[\d.]+(?:[,;\t ]+[\d.]+){3}", re.MULTILINE)
_YOLO_ROW = re.compile(rb"^\d+(?:[\t ]+[01]?\.\d+){4}", re.MULTILINE)
_ADVICE = "export them as COCO, YOLO, Pascal VOC, LabelMe, Label Studio JSON or PNG masks"


def find(file_index: FileIndex) -> list[LabelledDataset]:
    """Return one dataset without frames for each directory of unrecognised label files."""

    def list_names(directory: PurePath) -> list[str]:
        return [name.lower() for name in file_index.list_directory(Path(directory))]

    image_stems = {_strip_suffixes(image) for image in file_index.input_images}
    files_by_directory: dict[Path, list[Path]] = {}
    for path in file_index.list_files(*_TEXT_SUFFIXES, *_BINARY_SUFFIXES):
        stem = _strip_suffixes(path)
        has_image = bool({stem, re.sub(r"[_-][^_-]*$", "", stem)} & image_stems)
        if path in file_index.claimed_files or not _contains_labels(path, has_image):
            continue
        if not belongs_to_viewer(path, list_names):
            files_by_directory.setdefault(path.parent, []).append(path)
    return [_report_files(files, file_index) for files in files_by_directory.values()]


def _strip_suffixes(path: Path) -> str:
    return path.name.lower().partition(".")[0]


def _contains_labels(path: Path, has_image: bool) -> bool:
    suffix = path.suffix.lower()
    if suffix in _BINARY_SUFFIXES:
        return has_image or suffix == ".roi"
    head = read_prefix(path, 200_000).replace(b"\0", b"")
    if suffix not in (".csv", ".tsv", ".txt"):
        return bool(_GEOMETRY_KEY.search(head))
    row_pattern = _ROW_OF_NUMBERS if has_image else _YOLO_ROW
    patterns = (_GEOMETRY_COLUMN, _GEOMETRY_KEY, _IMAGE_WITH_NUMBERS, row_pattern)
    return any(pattern.search(head[:10_000]) for pattern in patterns)


def _report_files(files: list[Path], file_index: FileIndex) -> LabelledDataset:
    importer = DatasetImporter("unknown", files[0].parent, file_index)
    importer.claim_files(files)
    others = f" and {len(files) - 1} more in its directory" if len(files) > 1 else ""
    cause = f"labels in this file{others} were not read, as their format or layout is unknown"
    importer.report_error(files[0], f"{cause}; {_ADVICE}")
    return importer.build_dataset(files[0])
