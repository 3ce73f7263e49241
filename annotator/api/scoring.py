"""Scoring models, or a file of predictions, on a data set or on a split of a workspace."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from annotator.evaluation.datasets import DatasetScores
from annotator.evaluation.frames import ScoredFrame, read_labelled_frames
from annotator.evaluation.lineage import UnseenFrameFilter, list_seen_frame_keys
from annotator.evaluation.origins import resolve_origins
from annotator.evaluation.predictions import score_predictions
from annotator.evaluation.splits import list_split_frames
from annotator.formats.zip_datasets import unpack_datasets
from annotator.imaging.discovery.scan import find_files
from annotator.imaging.records import LabelledFrame, Split
from annotator.ingestion.options import GroupingOptions
from annotator.modalities import get_modality
from annotator.modalities.scoring import score_dataset
from annotator.prediction.suggester import Suggester
from annotator.snapshots.content import Snapshot
from annotator.workspace import WorkspaceContext
from learners.errors import UserError
from learners.protocol import ProgressCallback
from learners.tasks import Task


@dataclass(frozen=True)
class DatasetSource:
    """The labelled data set at `path`.

    Attributes:
        workspace: The workspace whose models' training patients are left out, if there is one.
        grouping: Further sources of the frames' patients, sites and views.
    """

    path: Path
    workspace: WorkspaceContext | None
    empty_is_negative: bool
    grouping: GroupingOptions

    def describe(self) -> dict[str, str]:
        """Return the facts that identify the frames in a report."""
        return {"data set": "/".join(self.path.resolve().parts[1:][-2:])}

    @contextmanager
    def score_models(
        self, models: Sequence[Suggester], progress: ProgressCallback
    ) -> Generator[DatasetScores]:
        """Yield each model's scores. The frames can be loaded only inside the `with` block."""
        has_grouping = self.grouping != GroupingOptions()
        if has_grouping:
            _require_images(models[0].task, "--metadata and --patient-pattern")
        with score_dataset(
            models,
            self.path,
            workspace=self.workspace,
            empty_is_negative=self.empty_is_negative,
            progress=progress,
        ) as scores:
            yield self._regroup_frames(scores, models) if has_grouping else scores

    @contextmanager
    def score_file(self, path: Path, task: Task, min_score: float) -> Generator[DatasetScores]:
        """Yield the scores of the predictions in the file `path`."""
        _require_images(task, "--predictions")
        files = [file for file in find_files([self.path]) if file.resolve() != path.resolve()]
        with unpack_datasets(files) as unpacked:
            frames, errors = read_labelled_frames(
                self.path, task, empty_is_negative=self.empty_is_negative, unpacked=unpacked
            )
            frames = resolve_origins(frames, self.grouping)
            scored_frames = score_predictions(path, frames, task, unpacked.files, min_score)
            yield DatasetScores([scored_frames], errors, excluded_count=0)

    def _regroup_frames(self, scores: DatasetScores, models: Sequence[Suggester]) -> DatasetScores:
        """Apply `grouping`, and drop the frames that it assigns to a training patient."""
        frames = resolve_origins([each.frame for each in scores.scored_frames[0]], self.grouping)
        unseen_frames = frames
        if self.workspace:
            directories = [model.model_directory for model in models]
            unseen_frames = UnseenFrameFilter(self.workspace, directories)(frames)
        if not unseen_frames:
            raise UserError(f"every patient in {self.path} was trained on, so none can be scored")
        unseen_ids = set(map(id, unseen_frames))

        def regroup(scored_frames: Sequence[ScoredFrame]) -> list[ScoredFrame]:
            pairs = zip(scored_frames, frames, strict=True)
            return [replace(each, frame=frame) for each, frame in pairs if id(frame) in unseen_ids]

        excluded_count = scores.excluded_count + len(frames) - len(unseen_frames)
        return DatasetScores(
            list(map(regroup, scores.scored_frames)), scores.errors, excluded_count
        )


@dataclass(frozen=True)
class SplitSource:
    """The labelled frames of `split` in a snapshot of `workspace`."""

    workspace: WorkspaceContext
    snapshot: Snapshot
    split: Split

    def describe(self) -> dict[str, str]:
        """Return the facts that identify the frames in a report."""
        return {
            "split": self.split,
            "snapshot": self.snapshot.name or "none; the workspace as it was",
            "snapshot hash": self.snapshot.content_hash,
        }

    @contextmanager
    def score_models(
        self, models: Sequence[Suggester], progress: ProgressCallback
    ) -> Generator[DatasetScores]:
        """Yield each model's scores on the patients that none of them was trained on."""
        task = models[0].task
        frames, excluded_count = self._list_frames(task, models)
        modality = get_modality(task)
        scored_frames = [modality.score_frames(model, frames, task, progress) for model in models]
        yield DatasetScores(scored_frames, [], excluded_count)

    @contextmanager
    def score_file(self, path: Path, task: Task, min_score: float) -> Generator[DatasetScores]:
        """Yield the scores of the predictions in the file `path`, whose names are an export's."""
        _require_images(task, "--predictions")
        frames, _ = self._list_frames(task, ())
        yield DatasetScores([score_predictions(path, frames, task, (), min_score)], [], 0)

    def _list_frames(
        self, task: Task, models: Sequence[Suggester]
    ) -> tuple[list[LabelledFrame], int]:
        seen_keys = list_seen_frame_keys(self.workspace, [each.model_directory for each in models])
        frames, excluded_count = list_split_frames(
            self.workspace, self.snapshot, task, self.split, seen_keys
        )
        if not frames:
            raise UserError(
                f"no {self.split.name.lower()} frame has a {task} reading and is new to every "
                "model; name a data set (--on in `models compare`), or move patients with "
                f"`annotator resplit --patient ID --split {self.split}`"
            )
        return frames, excluded_count


type FrameSource = DatasetSource | SplitSource


def _require_images(task: Task, flags: str) -> None:
    if task.spec.labels_slices:
        raise UserError(f"{flags} cannot be used with the volumes of --task {task}")
