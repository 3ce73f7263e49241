"""The directory names, dataset.json and splits_final.json of nnU-Net and the Decathlon."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from annotator.formats.base.file_index import FileIndex
from annotator.formats.base.label_files import describe_error, read_label_file
from annotator.imaging.records import Split
from learners.errors import UserError

DATASET_FILE_NAME = "dataset.json"
SPLITS_FILE_NAME = "splits_final.json"
BACKGROUND, IGNORE = "background", "ignore"
SPLIT_SUFFIXES = {"Tr": Split.TRAIN, "Val": Split.VALIDATION, "Ts": Split.TEST}
SPLIT_DIRECTORY = re.compile(r"(?P<kind>images|labels)(?P<suffix>Tr|Ts|Val)")
CORONARY_LABEL_NAME = re.compile(r"coronar.*(arter|vessel)|^coronar(y|ies)$", re.IGNORECASE)
MAX_FOLD_COUNT = 5
_IGNORE_NAME = re.compile(r"ignored?([ _-]?(label|index))?|unlabell?ed|void", re.IGNORECASE)
_CHANNEL_SUFFIX = re.compile(r"(?P<case>.+)_(?P<channel>\d{4})")


@dataclass(frozen=True)
class NnunetMetadata:
    """The content of dataset.json and splits_final.json.

    Attributes:
        label_names: The name of each mask value, without the background and `ignore_values`.
        ignore_values: The mask values that mark unlabelled pixels.
        case_splits: The splits of a splits_final.json with one fold. Empty for cross-validation,
            which holds no case out.
    """

    label_names: Mapping[int, str] = field(default_factory=dict)
    ignore_values: frozenset[int] = frozenset()
    channel_names: Mapping[int, str] = field(default_factory=dict)
    case_splits: Mapping[str, Split] = field(default_factory=dict)

    def parse_image_stem(self, stem: str) -> tuple[str, int]:
        """Return the case name and the channel index in a stem such as case_7_0000."""
        match = _CHANNEL_SUFFIX.fullmatch(stem)
        if match and int(match["channel"]) in {0, *self.channel_names}:
            return match["case"], int(match["channel"])
        return stem, 0

    def get_split(self, directory: Path, case: str, file_index: FileIndex) -> Split | None:
        """Return the split of `case` in `directory`, such as imagesTr, or None if undeclared."""
        split = SPLIT_SUFFIXES[directory.name.removeprefix("images").removeprefix("labels")]
        if split is not Split.TRAIN:
            return split
        # The Decathlon has no validation split, so "Tr" cases stay available for validation.
        default = split if (directory.parent / "labelsVal").exists() else None
        return self.case_splits.get(case) or file_index.infer_split(directory) or default


@dataclass(frozen=True)
class NnunetCase:
    """An exported case. Cases of one `group`, a patient or else a series, share a fold."""

    name: str
    split: Split | None
    group: str

    def get_image_path(self, file_ending: str) -> str:
        """Return the path of the case's first channel, relative to the dataset root."""
        return f"images{self._get_suffix()}/{self.name}_0000{file_ending}"

    def get_label_path(self, file_ending: str) -> str:
        """Return the path of the case's mask, relative to the dataset root."""
        return f"labels{self._get_suffix()}/{self.name}{file_ending}"

    def _get_suffix(self) -> str:
        return "Ts" if self.split is Split.TEST else "Tr"


def read_metadata(root: Path) -> NnunetMetadata:
    """Read the JSON files in a dataset's `root`. Either may be absent."""
    case_splits = _read_case_splits(root / SPLITS_FILE_NAME)
    if not (root / DATASET_FILE_NAME).exists():
        return NnunetMetadata(case_splits=case_splits)
    document = _read_json(root / DATASET_FILE_NAME)
    try:
        names = dict(_parse_label(*entry) for entry in document["labels"].items())
        channels = document.get("channel_names") or document.get("modality") or {}
        channel_names = {int(index): str(name) for index, name in channels.items()}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f'{DATASET_FILE_NAME} needs "labels" such as {{"1": "aorta"}}') from error
    names = {value: name for value, name in sorted(names.items()) if value}
    ignored = frozenset(value for value, name in names.items() if _IGNORE_NAME.fullmatch(name))
    label_names = {value: name for value, name in names.items() if value not in ignored}
    return NnunetMetadata(label_names, ignored, channel_names, case_splits)


def write_metadata(
    root: Path,
    cases: Sequence[NnunetCase],
    label_names: Sequence[str],
    channel_name: str,
    file_ending: str,
) -> None:
    """Write nnU-Net's two JSON files. `label_names` are those of the values 1, 2 and so on."""
    training_cases = [case for case in cases if case.split is not Split.TEST]
    if not training_cases:
        raise UserError(
            "nnU-Net needs a training or validation case, but every case is a test case"
        )
    description = {
        "channel_names": {"0": channel_name},
        "labels": {name: value for value, name in enumerate((BACKGROUND, *label_names))},
        "numTraining": len(training_cases),
        "file_ending": file_ending,
    }
    (root / DATASET_FILE_NAME).write_text(json.dumps(description, indent=2) + "\n")
    if folds := _build_folds(training_cases):
        (root / SPLITS_FILE_NAME).write_text(json.dumps(folds, indent=2) + "\n")


def _build_folds(cases: Sequence[NnunetCase]) -> list[dict[str, list[str]]]:
    """Return the cases' split as one fold, or grouped folds if train or val is empty.

    Without splits_final.json, nnU-Net would split by case and leak patients into validation.
    """
    held_out = [{case.name for case in cases if case.split is Split.VALIDATION}]
    if len(held_out[0]) in (0, len(cases)):
        groups = sorted({case.group for case in cases})
        fold_count = min(MAX_FOLD_COUNT, len(groups))
        if fold_count == 1:
            return []
        fold_by_group = {group: index % fold_count for index, group in enumerate(groups)}
        held_out = [
            {case.name for case in cases if fold_by_group[case.group] == fold}
            for fold in range(fold_count)
        ]
    names = {case.name for case in cases}
    return [{"train": sorted(names - fold), "val": sorted(fold)} for fold in held_out]


def _parse_label(key: str, value: Any) -> tuple[int, str]:
    """The Decathlon writes "1": name, and nnU-Net writes name: 1."""
    if isinstance(value, str) and key.isdigit():
        key, value = value, key
    if isinstance(value, list):
        if len(value) != 1:
            raise UserError(
                f"{DATASET_FILE_NAME}: label {key[:40]!r} is a region of several values; "
                "give each value its own name"
            )
        [value] = value
    return int(value), " ".join(key.split())


def _read_case_splits(path: Path) -> dict[str, Split]:
    folds = _read_json(path) if path.exists() else []
    try:
        return {
            case: split
            for fold in (folds if len(folds) == 1 else ())
            for split in (Split.TRAIN, Split.VALIDATION)
            for case in fold[split.value]
        }
    except (KeyError, TypeError) as error:
        raise UserError(
            f'{SPLITS_FILE_NAME} needs a list of folds with "train" and "val"'
        ) from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_label_file(path))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path.name}: {describe_error(error)}") from error
