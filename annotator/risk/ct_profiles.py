"""The diameter profiles along a patient's coronary arteries, for the risk models."""

from sqlalchemy.orm import Session

from annotator.imaging.volumes.storage import load_stack
from annotator.store.queries.annotations import list_labelled_frames
from annotator.store.queries.models import get_served_model
from annotator.store.queries.risk import find_patient_ct_series
from annotator.workspace import WorkspaceContext
from learners.ct.coronary.model import CoronaryModel, build_segmentation_from_mask
from learners.ct.slices import convert_regions_to_label_map
from learners.errors import UserError
from learners.risk.cohort import PROFILE_STEPS, VesselProfile
from learners.tasks import Task

TASK = Task.CT_CORONARY
VESSELS_PER_VOLUME = 4


def extract_ct_profiles(
    workspace: WorkspaceContext, session: Session, patient_id: str
) -> list[VesselProfile]:
    """Return the profiles of the longest vessels in one of the patient's CT volumes.

    The vessels come from the annotations if every slice is labelled, else from the served model.
    """
    series = find_patient_ct_series(session, patient_id)
    if series is None:
        return []
    volume = load_stack(workspace.get_volume_path(series.id)).load()
    regions_by_slice = {
        frame.frame_index: regions
        for frame, regions in list_labelled_frames(session, TASK, series.id)
    }
    if len(regions_by_slice) == series.frame_count and any(regions_by_slice.values()):
        segmentation = build_segmentation_from_mask(
            volume, convert_regions_to_label_map(regions_by_slice, TASK.labels, volume.hu.shape) > 0
        )
    elif served_model := get_served_model(session, TASK):
        model = CoronaryModel(workspace.models_directory / served_model.directory)
        segmentation = model.measure_lumen(model.segment(volume))
    else:
        raise UserError(
            f"--profiles needs a served {TASK} model or a whole mask, but a volume has "
            f"{len(regions_by_slice)} of {series.frame_count} slices labelled"
        )
    profiles = [vessel.diameters_mm[vessel.is_measurable] for vessel in segmentation.vessels]
    longest = sorted(profiles, key=len, reverse=True)[:VESSELS_PER_VOLUME]
    return [profile for profile in longest if len(profile) >= PROFILE_STEPS]
