"""Linking table rows to a workspace's patients, to load their vessels and store their risk."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np
from pydicom import Dataset, config
from sqlalchemy.orm import Session

from annotator.imaging.dicom import header as dicom_header
from annotator.risk.ct_profiles import extract_ct_profiles
from annotator.risk.tabular.cells import format_cell
from annotator.risk.tabular.reader import ClinicalColumn
from annotator.store.queries.annotations import list_labelled_frames
from annotator.store.queries.models import get_served_model
from annotator.store.queries.risk import (
    list_patient_angiogram_frames,
    list_patient_ids,
    set_patient_risks,
)
from annotator.store.tables import Frame
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.plurals import format_count
from learners.protocol import Predictor, ProgressCallback
from learners.regions import Regions
from learners.registry import make_learner
from learners.risk.cohort import MAX_VESSELS, VesselProfile
from learners.risk.profiles import VESSELS_PER_FRAME, extract_vessel_profiles
from learners.shapes import Float64Array, rasterize_union
from learners.tasks import Task

FRAMES_PER_PATIENT = MAX_VESSELS // VESSELS_PER_FRAME
_MAX_ID_DIGITS = 12


def match_patients(workspace: WorkspaceContext, ids: ClinicalColumn) -> list[str | None]:
    """Return each row's patient pseudonym, or None if it matches no patient.

    The workspace holds only keyed hashes, so the ids are formatted as each importer would have
    formatted them. One format serves the whole table: 14 is CADICA's p14 or DICOM's 14, never both.
    """
    with workspace.sessions() as session:
        existing_ids = set(list_patient_ids(session))
    id_texts = [
        format_cell(cell) if level else ""
        for cell, level in zip(ids.cells, ids.levels, strict=True)
    ]
    formatters: list[Callable[[str], str | None]] = [str, "p{}".format]
    # A spreadsheet drops the leading zeros that a DICOM header keeps.
    formatters += [
        partial(_format_dicom_id, digit_count=digit_count)
        for digit_count in range(1, _MAX_ID_DIGITS + 1)
    ]

    def match_ids(format_id: Callable[[str], str | None]) -> dict[str, str]:
        hashed = {
            text: workspace.pseudonymize("patient", format_id(text) or "") for text in set(id_texts)
        }
        return {text: key for text, key in hashed.items() if text and key in existing_ids}

    best_matches = max(map(match_ids, formatters), key=len)
    if not best_matches:
        raise UserError(
            f"no value of {ids.name!r} is the id of one of the workspace's "
            f"{format_count(len(existing_ids), 'patient')}; "
            "add their frames first, or pass another --id"
        )
    return [best_matches.get(text) for text in id_texts]


def _format_dicom_id(text: str, digit_count: int) -> str | None:
    header = Dataset()
    with config.disable_value_validation():
        header.PatientID = text.zfill(digit_count) if text.isdigit() else text
    return dicom_header.get_patient_key(header)


def store_risks(
    workspace: WorkspaceContext, patients: Sequence[str | None], risks: Float64Array
) -> int:
    """Store each patient's highest risk, and return the number of patients.

    Args:
        patients: Each row's patient, or None.
        risks: Each row's probability, or NaN.
    """
    highest_risks: dict[str, float] = {}
    for patient_id, risk in zip(patients, risks.tolist(), strict=True):
        if patient_id and not np.isnan(risk):
            highest_risks[patient_id] = max(risk, highest_risks.get(patient_id, risk))
    with workspace.sessions.begin() as session:
        set_patient_risks(session, highest_risks)
    return len(highest_risks)


def load_workspace_profiles(
    workspace: WorkspaceContext, progress: ProgressCallback, ids: ClinicalColumn
) -> list[list[VesselProfile]]:
    """Return each row's vessel profiles, from annotations or else from the served model.

    Stenosis regions are never used, since their presence would leak the target.
    """
    patients = match_patients(workspace, ids)
    patient_ids = list(dict.fromkeys(filter(None, patients)))
    profiles: dict[str | None, list[VesselProfile]] = {None: []}
    with workspace.sessions() as session:
        outlines = {
            frame.id: regions
            for task in (Task.SEGMENTS, Task.VESSELS)
            for frame, regions in list_labelled_frames(session, task)
        }
        get_predictor = cache(partial(_load_vessel_predictor, workspace, session))
        for index, patient_id in enumerate(patient_ids):
            progress("tracing vessels", index / len(patient_ids))
            profiles[patient_id] = extract_ct_profiles(workspace, session, patient_id)
            for frame in _select_frames(session, patient_id, outlines):
                regions = outlines.get(frame.id)
                if regions is None:
                    image = workspace.read_frame(frame)
                    regions = get_predictor().predict([image], Task.VESSELS)[0].regions
                vessel_mask = rasterize_union((region.shape for region in regions), frame.size_hw)
                profiles[patient_id] += extract_vessel_profiles(vessel_mask)
    progress("tracing vessels", 1.0)
    if not any(profiles.values()):
        count_text = format_count(len(patient_ids), "patient")
        raise UserError(f"--profiles found no vessel in the frames of {count_text}")
    return [profiles[patient_id] for patient_id in patients]


def _select_frames(
    session: Session, patient_id: str, outlines: Mapping[int, Regions]
) -> list[Frame]:
    """Return one frame from each of a few series, preferring annotated frames."""
    frames = list_patient_angiogram_frames(session, patient_id)
    by_series: dict[str, Frame] = {}
    for frame in sorted(frames, key=lambda frame: (not outlines.get(frame.id), frame.sort_key)):
        by_series.setdefault(frame.series_id, frame)
    return list(by_series.values())[:FRAMES_PER_PATIENT]


def _load_vessel_predictor(workspace: WorkspaceContext, session: Session) -> Predictor:
    model = get_served_model(session, Task.VESSELS)
    if model is None:
        raise UserError(f"--profiles needs vessel outlines, and no {Task.VESSELS} model is served")
    return make_learner(model.learner, Task.VESSELS).load(
        workspace.models_directory / model.directory
    )
