"""`Workspace`, the public facade over a workspace directory.

Methods import what only they need, so that a quick command does not load the training code.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING

from annotator.api import training
from annotator.api.arguments import StrPath, parse_split, parse_task
from annotator.api.frames import FrameCollection, build_frame_result
from annotator.api.training import TrainingResult
from annotator.imaging.records import Split
from annotator.snapshots import storage as snapshots
from annotator.snapshots.content import Snapshot, capture_snapshot
from annotator.snapshots.diff import SnapshotChange, diff_snapshots
from annotator.snapshots.storage import SnapshotInfo
from annotator.workspace import WorkspaceContext, is_workspace, resolve_workspace_directory
from learners.errors import UserError
from learners.protocol import ProgressCallback, ignore_progress
from learners.tasks import Task

if TYPE_CHECKING:
    from annotator.api.evaluation import ComparisonResult, EvaluationResult
    from annotator.api.exporting import ExportResult
    from annotator.api.model import LoadedModel
    from annotator.api.scoring import FrameSource
    from annotator.imaging.dicomweb.source import PacsSource, Source
    from annotator.ingestion.options import AddOptions, GroupingOptions, MaskLayout
    from annotator.ingestion.result import IngestionResult
    from annotator.reports.status import WorkspaceStatus

__all__ = ["TrainingResult", "Workspace"]


class Workspace:
    """A directory of frames, annotations and models. The first `add` creates it.

    Every method that takes `progress` calls it with the name of a stage and the fraction of that
    stage that is done. One that takes `snapshot`, a snapshot's name or hash, then uses its
    annotations and splits instead of the present ones.

    Args:
        directory: By default $ANNOTATOR_WORKSPACE, else ./workspace.
    """

    def __init__(self, directory: StrPath | None = None) -> None:
        self._is_default = directory is None
        named_directory = None if directory is None else Path(directory)
        self.directory = resolve_workspace_directory(named_directory).absolute()

    def __repr__(self) -> str:
        return f"Workspace({str(self.directory)!r})"

    def exists(self) -> bool:
        """Return whether the workspace has been created."""
        return is_workspace(self.directory)

    @cached_property
    def context(self) -> WorkspaceContext:
        """The open database, settings and secrets. Its members are not part of the public API."""
        if not self.exists():
            raise UserError(
                f"there is no workspace at {self.directory}; `annotator add` creates one"
            )
        return WorkspaceContext(self.directory)

    def add(
        self,
        paths: Source | Iterable[Source] = (),
        *,
        patient_pattern: str | None = None,
        metadata: StrPath | None = None,
        split: str | None = None,
        images: StrPath | None = None,
        masks: StrPath | None = None,
        task: Task | str | None = None,
        reader: str | None = None,
        empty_is_negative: bool = False,
        keep_names: bool = False,
        allow_burned_in: bool = False,
        dry_run: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> IngestionResult:
        """Add images, cines, volumes and labelled data sets. Adding a file again adds nothing.

        Each keyword is the `annotator add` flag of the same name.

        Args:
            paths: Files, directories, DICOMweb URLs or `PacsSource` queries.

        Returns:
            The counts of what was added, a summary in `notes`, and unreadable files in `errors`.
        """
        from annotator.imaging.dicomweb.source import partition_sources
        from annotator.ingestion.options import AddOptions, GroupingOptions

        metadata_path = Path(metadata) if metadata else None
        options = AddOptions(
            grouping=GroupingOptions(patient_pattern, metadata_path, parse_split(split)),
            mask_layout=_parse_mask_layout(images, masks, task),
            reader=reader,
            empty_is_negative=empty_is_negative,
            keep_names=keep_names,
            is_dry_run=dry_run,
        )
        input_paths, pacs_sources = partition_sources(paths)
        if not (input_paths or pacs_sources or options.mask_layout):
            raise UserError("name what to add: PATH, URL, or --images, --masks and --task")
        return self._add_paths([*input_paths, *pacs_sources], options, allow_burned_in, progress)

    def annotations(
        self, task: Task | str = Task.STENOSIS, *, snapshot: str | None = None
    ) -> FrameCollection:
        """Return the frames that `export` would write, each with its consensus annotation.

        A frame without regions was read as normal. Pixels are loaded on demand.
        """
        from annotator.exporting.frames import build_labelled_frame, drop_leaking_frames

        task = parse_task(task)
        labelled_frames = self._load_snapshot(snapshot).list_labelled_frames(self.context, task)
        results = []
        for frame, regions in drop_leaking_frames(labelled_frames):
            labelled = build_labelled_frame(self.context, frame, task, regions)
            frame_index = frame.frame_index if frame.is_in_cine or frame.is_slice else None
            results.append(build_frame_result(labelled, task, frame_index))
        return FrameCollection(task, results)

    def train(
        self,
        task: Task | str = Task.STENOSIS,
        *,
        learner: str | None = None,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int | None = None,
        snapshot: str | None = None,
        start: str | None = None,
        until_plateau: bool = False,
        learning_rate: float | None = None,
        resolution: int | None = None,
        weights: StrPath | None = None,
        backbone: str | None = None,
        imagenet: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> TrainingResult:
        """Run one round in this process. The model is served only if it passes the promotion gate.

        Each keyword is the `annotator train` flag of the same name, except that `start` is
        `--from`: a model's name or `"scratch"`. `steps` with `seed` makes the weights reproducible.
        """
        from annotator.training.rounds import RoundRequest, run_round

        training.check_run_parameters(minutes, steps, seed, learning_rate)
        options = training.build_learner_options(weights, backbone, resolution, imagenet=imagenet)
        request = RoundRequest(
            learner, minutes, options, steps, seed, snapshot, start, learning_rate, until_plateau
        )
        round_ = run_round(self.context, parse_task(task), request, progress)
        return training.build_training_result(self.context, round_)

    def load_model(
        self, model: StrPath | None = None, *, task: Task | str = Task.STENOSIS
    ) -> LoadedModel:
        """Load `model`: a model's name or directory, `"starter"`, or None for the served model."""
        from annotator.api.model import LoadedModel
        from annotator.prediction.model_lookup import find_model_directory

        task = parse_task(task)
        # Only the default workspace may be absent; the starter then stands for the served model.
        directory = None if self._is_default and not self.exists() else self.directory
        model_name = None if model is None else fspath(model)
        return LoadedModel(find_model_directory(model_name, task, directory).absolute(), task)

    def evaluate(
        self,
        dataset: StrPath | None = None,
        *,
        model: StrPath | None = None,
        task: Task | str | None = None,
        snapshot: str | None = None,
        split: str | None = None,
        predictions: StrPath | None = None,
        min_score: float | None = None,
        empty_is_negative: bool = False,
        metadata: StrPath | None = None,
        patient_pattern: str | None = None,
        report_directory: StrPath | None = None,
        worst_directory: StrPath | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> EvaluationResult:
        """Score a model on the patients that it was not trained on.

        Args:
            dataset: A labelled data set. By default the workspace's `split`, which is `val`.
            model: As for `load_model`. `task` is by default the model's.
            predictions: A COCO file to score instead of a model, from the score `min_score`.
            empty_is_negative: Count the data set's frames without regions as read and normal.
            metadata: As in `add`, like `patient_pattern`: the data set's patients, sites and views.
            report_directory: A new or empty directory for `report.html` and two CSV files.
            worst_directory: Where to write overlays of the 20 lowest-scoring frames.
        """
        from annotator.api.evaluation import PredictionsFile, evaluate_predictor
        from annotator.ingestion.options import GroupingOptions

        if predictions and model:
            raise UserError("--predictions and --model are two things to score; give one")
        if min_score is not None and not predictions:
            raise UserError("--min-score needs --predictions; a model has its own thresholds")
        task = self.infer_task(task, model)
        grouping = GroupingOptions(patient_pattern, Path(metadata) if metadata else None)
        return evaluate_predictor(
            PredictionsFile(Path(predictions), task, min_score or 0)
            if predictions
            else self.load_model(model, task=task).suggester,
            self._open_frames(dataset, snapshot, split, empty_is_negative, grouping),
            report_directory=Path(report_directory) if report_directory else None,
            worst_directory=Path(worst_directory) if worst_directory else None,
            progress=progress,
        )

    def compare_models(
        self,
        model: StrPath,
        baseline: StrPath | None = None,
        *,
        dataset: StrPath | None = None,
        task: Task | str | None = None,
        snapshot: str | None = None,
        split: str | None = None,
        empty_is_negative: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> ComparisonResult:
        """Score `model` and `baseline` on the same frames. The rest is as in `evaluate`.

        Args:
            baseline: By default the served model or, if that is `model`, the one served before.
        """
        from annotator.api.evaluation import compare_predictors
        from annotator.api.model_names import find_baseline_directory
        from annotator.ingestion.options import GroupingOptions

        task = self.infer_task(task, model, baseline)
        suggester = self.load_model(model, task=task).suggester
        source = self._open_frames(dataset, snapshot, split, empty_is_negative, GroupingOptions())
        if baseline is None and self.exists():
            baseline = find_baseline_directory(self.context, suggester.model_directory, task)
        baseline_suggester = self.load_model(baseline, task=task).suggester
        return compare_predictors((suggester, baseline_suggester), source, progress)

    def infer_task(self, task: Task | str | None, *models: StrPath | None) -> Task:
        """Return `task` if it is given, or else the task of `models`, or else `stenosis`."""
        from annotator.api.model_names import infer_model_task

        if task:
            return parse_task(task)
        return infer_model_task(self.context if self.exists() else None, *models)

    def export(
        self,
        output_directory: StrPath,
        *,
        format: str | None = None,
        task: Task | str | None = None,
        snapshot: str | None = None,
        tracked: bool = False,
        progress: ProgressCallback = ignore_progress,
    ) -> ExportResult:
        """Write the annotations as a data set, with a data card.

        Args:
            output_directory: A new or empty directory.
            format: By default `coco`, or `nifti` for a CT task.
            task: By default `stenosis`, or else the only annotated task that fits `format`.
            tracked: Add the annotations propagated to nearby cine frames, marked model-labelled.

        Returns:
            The `task`, the `count` of frames or CT volumes, and `notes` on what was left out.
        """
        from annotator.api.exporting import export_snapshot, infer_export_task

        content = self._load_snapshot(snapshot)
        task = parse_task(task) if task else infer_export_task(content, format)
        directory = Path(output_directory)
        return export_snapshot(
            self.context, content, task, directory, format, tracked=tracked, progress=progress
        )

    def create_snapshot(self, name: str) -> SnapshotInfo:
        """Store the present annotations and splits as the immutable snapshot `name`."""
        return snapshots.create_snapshot(self.context, name)

    def list_snapshots(self) -> list[SnapshotInfo]:
        """Return every snapshot's name, hash and counts, oldest first."""
        return snapshots.list_snapshots(self.context)

    def diff_snapshots(self, old: str, new: str | None = None) -> list[SnapshotChange]:
        """Return what changed between two snapshots, or since `old` if `new` is None."""
        return diff_snapshots(self.context, self._load_snapshot(old), self._load_snapshot(new))

    def get_status(self) -> WorkspaceStatus:
        """Return the counts, served models, queues and last rounds."""
        from annotator.reports.status import get_status

        return get_status(self.context)

    def _load_snapshot(self, reference: str | None) -> Snapshot:
        """Return the snapshot with this name or hash, or the present state for None."""
        if reference is None:
            return capture_snapshot(self.context, "")
        return snapshots.load_snapshot(self.context, reference)

    def _add_paths(
        self,
        paths: Sequence[Path | PacsSource],
        options: AddOptions,
        allow_burned_in: bool,
        progress: ProgressCallback,
    ) -> IngestionResult:
        """Open the inputs first, so that a mistyped path or a dry run creates no workspace."""
        from annotator.ingestion.add import add_inputs
        from annotator.ingestion.dry_run import open_scratch_workspace
        from annotator.ingestion.inputs import open_inputs

        directory = self.directory.resolve()
        with open_inputs(paths, options, directory, allow_burned_in=allow_burned_in) as inputs:
            if options.is_dry_run:
                with open_scratch_workspace(self.context if self.exists() else None) as scratch:
                    return add_inputs(scratch, inputs, options, progress)
            if not self.exists():
                self.context = WorkspaceContext(directory)
            return add_inputs(self.context, inputs, options, progress)

    def _open_frames(
        self,
        dataset: StrPath | None,
        snapshot: str | None,
        split: str | None,
        empty_is_negative: bool,
        grouping: GroupingOptions,
    ) -> FrameSource:
        from annotator.api.scoring import DatasetSource, SplitSource

        if dataset is None:
            if grouping.patient_pattern or grouping.metadata_path:
                raise UserError("--metadata and --patient-pattern need a data set to describe")
            content = self._load_snapshot(snapshot)
            return SplitSource(self.context, content, parse_split(split) or Split.VALIDATION)
        if snapshot or split:
            raise UserError(
                "--snapshot and --split select the workspace's frames, not a data set's"
            )
        workspace = self.context if self.exists() else None
        return DatasetSource(Path(dataset), workspace, empty_is_negative, grouping)


def _parse_mask_layout(
    image_directory: StrPath | None, mask_directory: StrPath | None, task: Task | str | None
) -> MaskLayout | None:
    from annotator.ingestion.options import MaskLayout

    if image_directory and mask_directory and task:
        return MaskLayout(
            Path(image_directory).absolute(), Path(mask_directory).absolute(), parse_task(task)
        )
    if image_directory or mask_directory or task:
        raise UserError("--images, --masks and --task must be given together")
    return None
