"""Writes synthetic inputs whose size is proportional to a frame count."""

from pathlib import Path

import numpy as np
import pandas as pd

from annotator.formats import registry
from annotator.imaging.records import LabelledFrame, Split
from learners.angiography.phantom.angiogram import draw_phantom
from learners.regions import Region
from learners.tasks import Task
from tests.support.cines import draw_moving_phantom
from tests.support.factories import get_ct_phantom, save_nifti
from tests.support.pacs_studies import make_instance

FIRST_SEED, FIRST_CINE_SEED = 30_000, 40_000
FRAMES_PER_PATIENT = 2
FRAMES_PER_CINE = 20
TABLE_ROWS_PER_FRAME = 50


def write_inputs(directory: Path, frame_count: int) -> None:
    """Write labelled/, cines/, scans/ and patients.csv under `directory`.

    The stills and the cines each hold `frame_count` frames. There is one CT scan for each cine.
    """
    _write_labelled_dataset(directory / "labelled", frame_count)
    (directory / "cines").mkdir()
    for index in range(frame_count // FRAMES_PER_CINE):
        frames = draw_moving_phantom(FIRST_CINE_SEED + index, FRAMES_PER_CINE)
        cine = make_instance(index + 1, pixels=frames, StudyDate="20240301", PatientID=f"p{index}")
        cine.save_as(directory / "cines" / f"{index}.dcm")
        scan = get_ct_phantom(FIRST_SEED + index)
        save_nifti(scan.volume.hu, directory / "scans" / f"{index}.img.nii.gz")
        save_nifti(scan.lumen.astype(np.uint8), directory / "scans" / f"{index}.label.nii.gz")
    write_clinical_table(directory / "patients.csv", frame_count * TABLE_ROWS_PER_FRAME)


def write_clinical_table(path: Path, row_count: int) -> None:
    """Write a table of ten random features, of which the first two predict `disease`."""
    rng = np.random.default_rng(row_count)
    table = pd.DataFrame(rng.normal(size=(row_count, 10)).round(1), columns=list("abcdefghij"))
    table["disease"] = (table["a"] + table["b"] > rng.normal(size=row_count)).astype(int)
    table["patient"] = [f"p{index}" for index in range(row_count)]
    table.to_csv(path, index=False)


def _write_labelled_dataset(directory: Path, frame_count: int) -> None:
    frames = []
    for index in range(frame_count):
        phantom, patient_index = draw_phantom(FIRST_SEED + index), index // FRAMES_PER_PATIENT
        regions = tuple(Region(region.label, region.shape) for region in phantom.stenoses)
        frames.append(
            LabelledFrame(
                f"{index}.png",
                phantom.image.shape,
                phantom.image.view,
                {Task.STENOSIS: regions},
                Split.TRAIN if patient_index % 5 else Split.VALIDATION,
                patient=f"still-{patient_index}",
            )
        )
    registry.export(frames, Task.STENOSIS, "coco", directory)
