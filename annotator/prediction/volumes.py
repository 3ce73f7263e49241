"""Predicting CT volumes: a mask on each input's grid, and the lesions of coronary arteries."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from annotator.formats.nnunet.metadata import DATASET_FILE_NAME
from annotator.formats.volumes.discovery import CtVolumeReader
from annotator.formats.volumes.lesion_json import CtFindings
from annotator.formats.volumes.mask_pairs import write_decathlon_metadata
from annotator.imaging.records import FileError, LabelledFrame
from annotator.imaging.volumes.nifti import NiftiFile, get_nifti_stem, write_mask
from annotator.imaging.volumes.records import CtSeries
from annotator.overlays.files import save_overlay
from annotator.prediction.suggester import Suggester
from learners.batches import iterate_batches
from learners.ct.coronary.learner import CoronaryPredictor
from learners.ct.coronary.model import CoronaryModel
from learners.ct.slices import convert_regions_to_label_map
from learners.errors import UserError
from learners.model_input import get_model_input
from learners.protocol import ProgressCallback

MAX_OVERLAYS_PER_VOLUME = 12


def predict_volumes(
    model: Suggester,
    reader: CtVolumeReader,
    output_path: Path,
    overlay_directory: Path | None,
    progress: ProgressCallback,
) -> tuple[list[str], list[FileError]]:
    """Write a NIfTI mask for each volume of `reader`. Only a model's own masks are overwritten.

    Args:
        output_path: A directory, or the mask's file if there is one volume.

    Returns:
        One line for each mask that was written, and the files that could not be predicted.
    """
    _check_output_path(output_path, model, reader.volume_count)
    messages, errors = [], []
    used_stems: set[str] = set()
    for number, result in enumerate(reader.read_volumes(progress, include_masks=False), 1):
        if isinstance(result, FileError):
            errors.append(result)
        if not isinstance(result, CtSeries):
            continue
        stem = result.case if result.case and result.case not in used_stems else f"volume-{number}"
        used_stems.add(stem)
        mask_path = _build_mask_path(output_path, stem, model)
        if mask_path.exists() and not _is_model_mask(mask_path):
            cause = f"{mask_path} exists and is not a model's mask; choose another --out"
            errors.append(FileError(result.name, cause))
            continue
        summary = _write_prediction(model, result, mask_path, overlay_directory)
        messages.append(f"Wrote {mask_path}: {summary}")
    return messages, errors


def predict_slices(model: Suggester, series: CtSeries, stem: str) -> Iterator[LabelledFrame]:
    """Yield each slice of `series` with its predicted regions. `stem` begins the slices' names."""
    for batch in iterate_batches(series.to_labelled_frames(stem)):
        predictions = model.suggest([get_model_input(frame.load) for frame in batch])
        for frame, regions in zip(batch, predictions, strict=True):
            yield replace(frame, labels={model.task: regions}, model_labelled=True)


def _check_output_path(output_path: Path, model: Suggester, volume_count: int) -> None:
    if not volume_count:
        raise UserError(f"no CT volumes were found, and --task {model.task} needs one")
    if output_path.suffix.lower() == ".json":
        raise UserError(
            f"for {model.task}, --out must name a .nii.gz file or a directory, "
            f"not {output_path.name}"
        )
    if get_nifti_stem(output_path) and volume_count > 1:
        raise UserError(
            f"there are {volume_count} volumes, so --out must name a directory, "
            f"not {output_path.name}"
        )


def _build_mask_path(output_path: Path, stem: str, model: Suggester) -> Path:
    """Return `output_path` if it is a NIfTI file, else a path in a layout that `add` reads."""
    if get_nifti_stem(output_path):
        return output_path
    if isinstance(model.predictor, CoronaryPredictor):
        return output_path / f"{stem}.label.nii.gz"
    return output_path / "labelsTr" / f"{stem}.nii.gz"


def _is_model_mask(path: Path) -> bool:
    """Return false for a scan, and for a mask that a person has drawn or corrected."""
    file = NiftiFile.read(path, path.name)
    return file.is_mask and file.to_mask({}).model_labelled


def _write_prediction(
    model: Suggester, series: CtSeries, mask_path: Path, overlay_directory: Path | None
) -> str:
    """Write the mask and overlays of `series`, and return a one-line summary."""
    mask_path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(model.predictor, CoronaryPredictor):
        return _write_coronaries(model.predictor.model, series, mask_path, overlay_directory)
    return _write_structures(model, series, mask_path, overlay_directory)


def _write_coronaries(
    model: CoronaryModel, series: CtSeries, mask_path: Path, overlay_directory: Path | None
) -> str:
    arteries = model.measure_lumen(model.segment(series.volume))
    lesions = model.detect_lesions(arteries)
    findings = CtFindings.from_lesions(lesions, series.grid, has_arteries=bool(arteries.vessels))
    write_mask(arteries.mask.view(np.uint8), series.grid, mask_path, model_labelled=True)
    stem = str(get_nifti_stem(mask_path)).removesuffix(".label")
    findings_path = mask_path.with_name(f"{stem}.findings.json")
    findings_path.write_text(findings.model_dump_json(indent=2) + "\n")
    if overlay_directory:
        from learners.ct.measurement.plots import draw_straightened_vessel

        overlay_directory.mkdir(parents=True, exist_ok=True)
        for number, vessel in enumerate(arteries.vessels, 1):
            image_path = overlay_directory / f"{stem}_vessel{number}.png"
            draw_straightened_vessel(series.volume, vessel, lesions, image_path)
    if findings.cad_rads is None:
        return "no artery was found"
    return f"CAD-RADS {findings.cad_rads}; lesions: {len(lesions)}"


def _write_structures(
    model: Suggester, series: CtSeries, mask_path: Path, overlay_directory: Path | None
) -> str:
    from learners.ct.mask_rcnn.learner import StructureSettings

    labels = list(StructureSettings.read(model.model_directory).seeds)
    slices = list(predict_slices(model, series, str(get_nifti_stem(mask_path))))
    regions_by_index = {index: frame.labels[model.task] for index, frame in enumerate(slices)}
    label_map = convert_regions_to_label_map(regions_by_index, labels, series.volume.hu.shape)
    write_mask(label_map, series.grid, mask_path, model_labelled=True)
    dataset_directory = mask_path.parent.parent
    if mask_path.parent.name == "labelsTr" and not (dataset_directory / DATASET_FILE_NAME).exists():
        write_decathlon_metadata(dataset_directory, labels, [])
    if overlay_directory:
        stride = 1 + len(slices) // MAX_OVERLAYS_PER_VOLUME
        for frame in slices[::stride]:
            save_overlay(overlay_directory, frame, frame.labels[model.task])
    return ", ".join(f"{value} is {label}" for value, label in enumerate(labels, 1))
