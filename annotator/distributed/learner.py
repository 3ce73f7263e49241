"""Data-parallel training with Ray Train, on a cluster's GPUs or else on its nodes' CPUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import ray
from ray import train
from ray.train.torch import TorchTrainer

from annotator.distributed.cluster import MAX_RETRY_COUNT
from learners.errors import UserError
from learners.protocol import Example, Learner, Predictor, Run, ignore_progress
from learners.tasks import Task
from learners.training.distributed import fork_run_for_rank

RESIZE_POLL_INTERVAL_S = 10


@dataclass(frozen=True)
class DistributedLearner:
    """Runs `learner.fit` on every rank. If a node fails, the others resume from the checkpoint."""

    learner: Learner

    @property
    def makes_pseudo_labels(self) -> bool:
        """Whether `learner.fit` labels the unlabelled examples itself."""
        return getattr(self.learner, "makes_pseudo_labels", False)

    def load(self, folder: Path) -> Predictor:
        """Load the model in the local process."""
        return self.learner.load(folder)

    def fit(self, examples: Sequence[Example], task: Task, start: Path | None, run: Run) -> None:
        """Train with one rank per GPU, or one per node if the cluster has no GPU."""
        gpu_count = int(ray.cluster_resources().get("GPU", 0))
        cpu_counts = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        scaling = train.ScalingConfig(
            num_workers=(1, gpu_count or len(cpu_counts)),
            use_gpu=gpu_count > 0,
            resources_per_worker={"GPU": 1} if gpu_count else {"CPU": min(cpu_counts)},
            elastic_resize_monitor_interval_s=RESIZE_POLL_INTERVAL_S,
        )
        fit_rank = partial(
            _fit_rank, self.learner, examples, task, start, replace(run, progress=ignore_progress)
        )
        failures = train.FailureConfig(max_failures=MAX_RETRY_COUNT)
        storage = run.folder.parent / "ray"
        run.progress(f"{run.folder.name}, on the cluster", 0)
        try:
            TorchTrainer(
                lambda: fit_rank(),
                scaling_config=scaling,
                run_config=train.RunConfig(storage_path=str(storage), failure_config=failures),
            ).fit()
        except train.TrainingFailedError as error:
            cause = str(error).strip().splitlines()[-1]
            raise UserError(f"training failed on the cluster: {cause}") from error


def _fit_rank(
    learner: Learner, examples: Sequence[Example], task: Task, start: Path | None, run: Run
) -> None:
    """Train on one rank. Each rank draws its own samples, and only rank 0's files are kept."""
    with fork_run_for_rank(run) as rank_run:
        learner.fit(examples, task, start, rank_run)
