"""The demos: synthetic angiograms, or CT phantoms with a model trained only on phantoms."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.orm import Session

from annotator.formats.base.attributions import SYNTHETIC
from annotator.imaging.records import DecodedSeries
from annotator.imaging.volumes.grid import VoxelGrid
from annotator.imaging.volumes.records import CtSeries
from annotator.ingestion.add import open_ingestion
from annotator.ingestion.result import IngestionResult
from annotator.ingestion.volumes import add_volume
from annotator.store.queries.models import PHANTOM_MODEL_NAME, deploy_model, serves_phantom_model
from annotator.store.queries.reports import list_frame_modalities
from annotator.store.queries.structures import add_structures
from annotator.store.tables import Model
from annotator.workspace import WorkspaceContext
from learners.angiography.phantom.angiogram import draw_phantom
from learners.batches import iterate_with_progress
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.registry import CT_PHANTOM_MODEL, list_learners
from learners.tasks import ModalityName, Task

FIRST_CT_SEED = 100
CT_DEMO_DIRECTORY = Path("ct-demo")


@dataclass(frozen=True)
class Demo:
    """`add` fills a workspace, and `notice` tells the user that the data is synthetic."""

    add: Callable[[WorkspaceContext, ProgressCallback], IngestionResult]
    notice: str


def list_demos(tasks: Iterable[Task]) -> list[Demo]:
    """Return the demo of each modality that `tasks` use."""
    demos = {
        ModalityName.CT: Demo(
            add_ct_demo,
            "The demo's scans are synthetic, and its model knows only phantoms, "
            "so this workspace takes no real scans.",
        ),
        ModalityName.ANGIOGRAPHY: Demo(
            add_angiography_demo, "The demo's angiograms are synthetic."
        ),
    }
    modalities = {task.spec.modality for task in tasks}
    return [demo for modality, demo in demos.items() if modality in modalities]


def select_demo_directory(tasks: Iterable[Task], workspace_directory: Path | None) -> Path | None:
    """Return `workspace_directory`, or `CT_DEMO_DIRECTORY` for a CT demo in no named workspace.

    The default workspace must keep accepting real scans, which the CT demo's does not.
    """
    is_named = workspace_directory or os.environ.get("ANNOTATOR_WORKSPACE")
    has_ct_task = any(task.spec.modality is ModalityName.CT for task in tasks)
    return CT_DEMO_DIRECTORY if has_ct_task and not is_named else workspace_directory


def add_angiography_demo(
    workspace: WorkspaceContext,
    progress: ProgressCallback = ignore_progress,
    frame_count: int = 150,
) -> IngestionResult:
    """Add `frame_count` unlabelled synthetic angiograms to `workspace`."""
    result = IngestionResult()
    seeds = range(frame_count)
    with open_ingestion(workspace, result, "demo", "synthetic angiograms") as ingester:
        for seed in iterate_with_progress(seeds, progress, "drawing synthetic angiograms"):
            name = f"synthetic-{seed}"
            series = DecodedSeries(name, [draw_phantom(seed).image], name, is_still_image_file=True)
            ingester.add_series(series, SYNTHETIC)
    return result


def add_ct_demo(
    workspace: WorkspaceContext, progress: ProgressCallback = ignore_progress, volume_count: int = 3
) -> IngestionResult:
    """Add `volume_count` unlabelled CT phantoms to `workspace`, and serve the phantom model."""
    from learners.ct.phantom import scan as ct_phantom

    result = IngestionResult()
    seeds = range(FIRST_CT_SEED, FIRST_CT_SEED + volume_count)
    with open_ingestion(workspace, result, "CT demo", "CT phantoms") as ingester:
        if not serves_phantom_model(ingester.session):
            _deploy_phantom_model(workspace, ingester.session)
        add_structures(ingester.session, ct_phantom.STRUCTURES)
        for seed in iterate_with_progress(seeds, progress, "drawing CT phantoms"):
            volume = ct_phantom.draw_phantom(seed).volume
            grid = VoxelGrid.from_spacing(volume.hu.shape, volume.spacing_mm)
            add_volume(ingester, CtSeries(f"synthetic-{seed}", volume, grid), SYNTHETIC)
    return result


def _deploy_phantom_model(workspace: WorkspaceContext, session: Session) -> None:
    """The phantom model must never predict on a real scan, so it needs an unused workspace."""
    if modalities := list_frame_modalities(session):
        content = "real scans" if ModalityName.CT in modalities else "angiograms"
        raise UserError(
            f"the workspace {workspace.directory} has {content}, and the CT demo would make it "
            "refuse real scans; give the demo another --workspace"
        )
    model_directory = workspace.models_directory / PHANTOM_MODEL_NAME
    shutil.copytree(CT_PHANTOM_MODEL, model_directory, dirs_exist_ok=True)
    model = Model(
        name=PHANTOM_MODEL_NAME,
        task=Task.CT_CORONARY,
        learner=list_learners(Task.CT_CORONARY)[0],
        directory=PHANTOM_MODEL_NAME,
    )
    deploy_model(session, model, "the demo's, trained on phantoms")
