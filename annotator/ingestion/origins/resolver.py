"""Resolves each file's patient, study and split from the options, its header and its path."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from annotator.formats.base.file_index import FileIndex
from annotator.imaging.records import Split
from annotator.ingestion.options import FileOrigin, GroupingOptions
from annotator.ingestion.origins import file_names
from annotator.ingestion.origins.name_groups import find_name_groups
from learners.errors import UserError

MAX_LISTED_ROWS = 10


class OriginResolver:
    """Applies `options` to the image files at `paths`, which are absolute.

    The patient pattern sees a path relative to the directory that contains `roots` and `paths`, or
    the absolute path if no relative one matches. A pattern or a table that matches no path is
    refused here, before anything is stored.
    """

    def __init__(
        self,
        options: GroupingOptions,
        paths: Sequence[PurePath],
        roots: Sequence[Path] = (),
        *,
        uses_directory_splits: bool = True,
    ) -> None:
        self._options = options
        directories = {*(path.parent for path in paths), *filter(Path.is_dir, roots)}
        self._base = PurePath(os.path.commonpath(directories) if directories else "")
        self._name_groups = find_name_groups(paths)
        self._directory_splits = _find_directory_splits(paths if uses_directory_splits else ())
        self._unmatched_counts = {"--patient-pattern": 0, "--metadata": 0}
        self._pattern = _compile_pattern(options.patient_pattern)
        self._is_pattern_relative = True
        if self._pattern and paths and not any(map(self._match_pattern, paths)):
            self._is_pattern_relative = False
            if not any(map(self._match_pattern, paths)):
                raise UserError(f"--patient-pattern {options.patient_pattern!r} matches no path")
        self._metadata = None
        if options.metadata_path:
            from annotator.ingestion.origins.metadata import MetadataTable

            self._metadata = MetadataTable(options.metadata_path)
            if paths and not list(filter(None, map(self._metadata.find_row, paths))):
                raise UserError(f"no row of {self._metadata.name} names one of the files")

    def resolve(self, path: PurePath | None, stated: FileOrigin, file_name: str = "") -> FileOrigin:
        """Complete `stated`, which is what the file's header or data set says.

        `file_name` is the frame's name in its data set, if that is not the name of `path`.
        """
        if path is None:
            return replace(stated, split=self._options.split or stated.split)
        stem = file_names.get_stem(file_name or path.name)
        origin = replace(
            self._infer_patient(path, stem, stated),
            file_stem=stem,
            split=self._options.split or stated.split or self._directory_splits.get(path.parent),
        )
        origin = self._apply_metadata(path, self._apply_pattern(path, origin))
        return origin if origin.patient else replace(origin, name_group=self._name_groups.get(path))

    def list_notes(self) -> list[str]:
        """Describe the files and rows that the options have not matched so far."""
        notes = [
            f"Files that {option} does not match: {count:,}"
            for option, count in self._unmatched_counts.items()
            if count
        ]
        if self._metadata and (numbers := self._metadata.unmatched_row_numbers):
            listed = ", ".join(map(str, numbers[:MAX_LISTED_ROWS]))
            listed += ", ..." * (len(numbers) > MAX_LISTED_ROWS)
            notes.append(f"Rows of --metadata that match no file: {len(numbers):,} (row {listed})")
        return notes

    def _infer_patient(self, path: PurePath, stem: str, stated: FileOrigin) -> FileOrigin:
        if stated.patient:
            return stated
        if parsed := file_names.parse_public_stem(stem):
            return replace(stated, patient=parsed[0], series=stated.series or parsed[1])
        relative_path = path.relative_to(self._base.parent, walk_up=True)
        return replace(stated, patient=file_names.find_numbered_patient(relative_path))

    def _match_pattern(self, path: PurePath) -> re.Match[str] | None:
        assert self._pattern
        if self._is_pattern_relative:
            path = path.relative_to(self._base, walk_up=True)
        return self._pattern.search(path.as_posix())

    def _apply_pattern(self, path: PurePath, origin: FileOrigin) -> FileOrigin:
        if not self._pattern:
            return origin
        match = self._match_pattern(path)
        if not match or not (patient := _get_patient(match)):
            self._unmatched_counts["--patient-pattern"] += 1
            return origin
        study = match.groupdict().get("study") or origin.study
        return replace(_override_patient(origin, patient), study=study)

    def _apply_metadata(self, path: PurePath, origin: FileOrigin) -> FileOrigin:
        if not self._metadata:
            return origin
        if not (row := self._metadata.find_row(path)):
            self._unmatched_counts["--metadata"] += 1
            return origin
        return replace(
            _override_patient(origin, row.patient) if row.patient else origin,
            study=row.study or origin.study,
            site=row.site or origin.site,
            view=row.view or origin.view,
            split=row.split or origin.split,
        )


def discard_frame_level_split(origins: Sequence[FileOrigin]) -> tuple[list[FileOrigin], list[str]]:
    """Drop the declared splits of a data set that was split by frame, not by patient.

    Excluding the training frames of every patient who is also held out would leave less than half
    of such a set to train on. Returns the origins, and a note if any patient is in two splits.
    """
    splits: defaultdict[str | None, set[Split]] = defaultdict(set)
    for origin in origins:
        if origin.patient and origin.split:
            splits[origin.patient].add(origin.split)
    conflicting = {patient for patient, declared in splits.items() if len(declared) > 1}
    if not conflicting:
        return list(origins), []
    note = f"Patients that the data set puts in several splits: {len(conflicting):,}"
    training = [origin for origin in origins if origin.split is Split.TRAIN]
    if 2 * sum(origin.patient in conflicting for origin in training) <= len(training):
        return list(origins), [f"{note}; their training frames are excluded from training"]
    corrected = [
        replace(origin, split=None) if origin.patient in conflicting else origin
        for origin in origins
    ]
    return corrected, [f"{note}; each was assigned one split instead"]


def _override_patient(origin: FileOrigin, patient: str) -> FileOrigin:
    return replace(origin, patient=file_names.normalize_patient(patient), overrides_patient=True)


def _compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern)
    except re.PatternError as error:
        raise UserError(f"--patient-pattern {pattern!r} is not valid: {error}") from None


def _get_patient(match: re.Match[str]) -> str | None:
    """Return the group `patient`, else all groups other than `study`, else the whole match."""
    if "patient" in match.re.groupindex:
        return match["patient"]
    study_index = match.re.groupindex.get("study")
    groups = [match[index] for index in range(1, match.re.groups + 1) if index != study_index]
    return "_".join(filter(None, groups)) if groups else match[0]


def _find_directory_splits(paths: Sequence[PurePath]) -> dict[PurePath, Split | None]:
    """Return the split that each directory's name declares, if they declare at least two.

    A lone `val` directory of unlabelled images is data to annotate, not part of a split.
    """
    file_index = FileIndex([])
    splits = {
        parent: file_index.infer_split(Path(parent)) for parent in {path.parent for path in paths}
    }
    return splits if len(set(splits.values()) - {None}) > 1 else {}
