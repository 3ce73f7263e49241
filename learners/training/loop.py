"""The training loop of every network: budget, checkpoints, resume, EMA, device and progress."""

import copy
import math
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

from learners.errors import UserError
from learners.files import write_atomically
from learners.inference.device import CPU_COUNT, get_device_name
from learners.protocol import CHECKPOINT_FILE, Run
from learners.training.convolutions import speed_up_depthwise, speed_up_pointwise
from learners.training.distributed import broadcast_scalar, distribute_module
from learners.training.monitor import ScoreFunction, TrainingMonitor

Sample = Sequence[NDArray[np.generic]]
SampleFunction = Callable[[np.random.Generator], Sample]
LossFunction = Callable[[nn.Module, Sequence[Tensor]], Tensor]
StopCondition = Callable[[nn.Module, int], bool]

CHECKPOINT_INTERVAL_S = 60
WARMUP_FRACTION = 0.03
GPU_BATCH_FACTOR = 4
MIN_UPDATE_SCALE = 0.15
MAX_L2_SP_RATE = 0.01
MAX_GRADIENT_NORM = 5.0
MAX_LOADER_WORKERS = 15
_BATCH_NORM_TYPES = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@dataclass(frozen=True)
class TrainingConfig:
    """The optimizer's settings.

    Attributes:
        freeze_batch_norm: Keep the running statistics of batch normalization fixed.
        prior_sample_count: The number of samples that the starting weights were trained on.
        max_update_scale: An upper limit of `compute_update_scale`.
    """

    learning_rate: float
    batch_size: int = 8
    weight_decay: float = 0.05
    ema_decay: float = 0.998
    freeze_batch_norm: bool = False
    prior_sample_count: int = 0
    max_update_scale: float = 1.0

    def group_samples(self, group_size: int) -> TrainingConfig:
        """Return the equivalent settings for a sampler that returns `group_size` samples in one."""
        return replace(
            self,
            batch_size=self.batch_size // group_size,
            prior_sample_count=self.prior_sample_count // group_size,
        )

    def compute_update_scale(self, sample_count: float) -> float:
        """Return how much a run of `sample_count` samples may change the weights, from 0 to 1.

        Below 1, the learning rate falls and L2-SP decays the weights towards their initial values.
        """
        if not self.prior_sample_count:
            return self.max_update_scale
        return min(self.max_update_scale, math.sqrt(sample_count / self.prior_sample_count))


class EmaTeacher:
    """The exponential moving average of a network, which `train` updates at each step.

    Attributes:
        network: A copy of the network, in evaluation mode.
        spent_fraction: The fraction of the run's budget that is used.
    """

    def __init__(self, network: nn.Module) -> None:
        self.network = copy.deepcopy(network).eval()
        self.spent_fraction = 0.0


def train(
    network: nn.Module,
    sampler: SampleFunction,
    loss_function: LossFunction,
    config: TrainingConfig,
    run: Run,
    should_stop: StopCondition | None = None,
    *,
    score_network: ScoreFunction | None = None,
    teacher: EmaTeacher | None = None,
) -> int:
    """Train `network` in place, and leave it on the CPU with its EMA weights.

    Args:
        sampler: Returns one sample, as a sequence of arrays, from a random generator.
        loss_function: Returns the loss from the network and a batch of samples.
        run: The budget and seed. Training resumes from a checkpoint in `run.folder`.
        should_stop: Called with the EMA network and the step count. True ends the training.
        score_network: Returns the validation score of a copy of the EMA network on the CPU.
        teacher: Holds the EMA network, for a `loss_function` that makes pseudo-labels with it.

    Returns:
        The number of samples that this process trained on, including those before a resume.
    """
    run.folder.mkdir(parents=True, exist_ok=True)
    checkpoint_path = run.folder / CHECKPOINT_FILE
    device = torch.device(get_device_name())
    compute_loss = distribute_module(_LossModule(network.to(device), loss_function))
    monitor = TrainingMonitor(run, score_network and _score_on_rank_zero(score_network, device))
    teacher = teacher or EmaTeacher(network)
    # `distribute_module` has replaced the weights by those of rank 0.
    teacher.network.to(device).load_state_dict(network.state_dict())
    state = _TrainingState(network, teacher.network, config, monitor, run.learning_rate)
    state.resume(checkpoint_path)
    torch.manual_seed(run.seed + state.step_count)
    start_time = time.monotonic() - state.elapsed_s
    last_checkpoint_s = state.elapsed_s
    batch_size = _get_batch_size(config, run)
    for batch in _load_batches(sampler, batch_size, run.seed, state.step_count):
        state.restore_rng()
        # Every rank uses rank 0's clock, so that all stop at the same step.
        spent = run.budget.get_spent_fraction(state.elapsed_s, state.step_count)
        teacher.spent_fraction = spent = broadcast_scalar(spent, device)
        run.progress(run.folder.name, spent)
        monitor.update_curve(state.ema_network, state.step_count, spent)
        is_finished = spent >= 1 or monitor.has_plateaued
        if is_finished or (should_stop and should_stop(state.ema_network, state.step_count)):
            break
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            loss = compute_loss([tensor.to(device, non_blocking=True) for tensor in batch])
        projected_sample_count = state.step_count * batch_size / spent if spent else 0
        update_scale = config.compute_update_scale(projected_sample_count)
        state.step(loss, _compute_schedule_factor(spent), update_scale)
        state.elapsed_s = time.monotonic() - start_time
        if state.elapsed_s - last_checkpoint_s > CHECKPOINT_INTERVAL_S:
            state.save(checkpoint_path)
            last_checkpoint_s = state.elapsed_s
    network.load_state_dict(monitor.best_weights or state.ema_network.state_dict())
    network.cpu().eval()
    return state.step_count * batch_size


def _score_on_rank_zero(score_network: ScoreFunction, device: torch.device) -> ScoreFunction:
    """Give every rank the same score, so that all stop at the same step."""

    def get_shared_score(network: nn.Module) -> float:
        # Building a predictor may draw random numbers, which must not change the training.
        with torch.random.fork_rng(devices=[]):
            return broadcast_scalar(score_network(network), device)

    return get_shared_score


def _get_batch_size(config: TrainingConfig, run: Run) -> int:
    """Enlarge the batch on a GPU, except for a step budget, which is the same work anywhere."""
    can_enlarge = get_device_name() == "cuda" and run.budget.steps is None
    return config.batch_size * (GPU_BATCH_FACTOR if can_enlarge else 1)


def _compute_schedule_factor(spent_fraction: float) -> float:
    """Return the learning-rate factor: a linear warmup, and a cosine decay to 1%."""
    warmup = min(1.0, 0.05 + spent_fraction / WARMUP_FRACTION)
    return warmup * (0.505 + 0.495 * math.cos(math.pi * spent_fraction))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class _LossModule(nn.Module):
    """A network with its loss. `DistributedDataParallel` needs both inside one `forward`."""

    def __init__(self, network: nn.Module, loss_function: LossFunction) -> None:
        super().__init__()
        self.network = network
        self.loss_function = loss_function

    def forward(self, batch: Sequence[Tensor]) -> Tensor:
        return self.loss_function(self.network, batch)


class _TrainingState:
    """The network, its EMA, the optimizer and the counters: all that a checkpoint stores."""

    def __init__(
        self,
        network: nn.Module,
        ema_network: nn.Module,
        config: TrainingConfig,
        monitor: TrainingMonitor,
        peak_learning_rate: float | None,
    ) -> None:
        self.network = network.train()
        self.config = config
        self.monitor = monitor
        self.peak_learning_rate = peak_learning_rate
        self.resumed_rng_states: list[Tensor] = []
        self.ema_network = ema_network
        self.step_count = 0
        self.elapsed_s = 0.0
        # Traversing the layers takes as long as a GPU step, so these lists are built once.
        # timm's `ModelEmaV3` would traverse both networks at every step.
        self.weights: list[Tensor] = list(network.parameters())
        self.initial_weights = [weight.detach().clone() for weight in self.weights]
        self.tensors = _list_float_tensors(network)
        self.ema_tensors = _list_float_tensors(self.ema_network)
        speed_up_pointwise(network)
        if _has_bfloat16(torch.device("cpu")):
            speed_up_depthwise(network)
        for layer in network.modules():
            if config.freeze_batch_norm and isinstance(layer, _BATCH_NORM_TYPES):
                layer.eval()
        # Checkpoints index these groups. timm's helper would omit frozen weights from them.
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self.weights if weight.ndim > 1]},
            {
                "params": [weight for weight in self.weights if weight.ndim <= 1],
                "weight_decay": 0.0,
            },
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)

    def step(self, loss: Tensor, schedule_factor: float, update_scale: float) -> None:
        if not math.isfinite(loss_value := loss.item()):
            raise UserError(
                f"training diverged: the loss was {loss_value} at step {self.step_count}"
            )
        scale_factor = max(update_scale, MIN_UPDATE_SCALE) ** 1.5
        learning_rate = schedule_factor * self.config.learning_rate * scale_factor
        if self.peak_learning_rate:
            learning_rate = schedule_factor * self.peak_learning_rate
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.monitor.record_step(loss_value, learning_rate)
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights, MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step_count += 1
        if update_scale < 1:
            l2_sp_rate = schedule_factor * MAX_L2_SP_RATE * (1 - update_scale) ** 2
            _decay_towards(self.weights, self.initial_weights, 1 - l2_sp_rate)
        # The decay warms up, or the EMA of a short run would stay near the initial weights.
        ema_decay = min(self.config.ema_decay, self.step_count / (self.step_count + 9))
        _decay_towards(self.ema_tensors, self.tensors, ema_decay)

    def save(self, path: Path) -> None:
        checkpoint = {
            "network": self.network.state_dict(),
            "average": self.ema_network.state_dict(),
            "optimiser": self.optimizer.state_dict(),
            "steps": self.step_count,
            "seconds": self.elapsed_s,
            "monitor": self.monitor.get_state(),
            "rng": [generator.get_state() for generator in _list_generators()],
        }
        with write_atomically(path) as temporary_path:
            torch.save(checkpoint, temporary_path)

    def resume(self, path: Path) -> None:
        if not path.exists():
            return
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            path.unlink()
            raise UserError(
                f"the checkpoint was corrupt ({path}); the next run starts afresh"
            ) from error
        self.network.load_state_dict(checkpoint["network"])
        self.ema_network.load_state_dict(checkpoint["average"])
        self.optimizer.load_state_dict(checkpoint["optimiser"])
        self.step_count = checkpoint["steps"]
        self.elapsed_s = checkpoint["seconds"]
        # A checkpoint of version 0.3.0 has neither key.
        self.resumed_rng_states = checkpoint.get("rng", [])
        if "monitor" in checkpoint:
            self.monitor.restore_state(checkpoint["monitor"])

    def restore_rng(self) -> None:
        """Continue the checkpoint's dropout masks, once the data loader has drawn its seed."""
        for generator, rng_state in zip(_list_generators(), self.resumed_rng_states, strict=False):
            generator.set_state(rng_state)
        self.resumed_rng_states = []


def _list_generators() -> list[torch.Generator]:
    """Return torch's CPU generator, and that of the GPU in use."""
    if not torch.cuda.is_initialized():
        return [torch.default_generator]
    return [torch.default_generator, torch.cuda.default_generators[torch.cuda.current_device()]]


def _decay_towards(tensors: list[Tensor], targets: list[Tensor], decay: float) -> None:
    """Set each of `tensors` to `decay * tensor + (1 - decay) * target`, in place."""
    get_ema_multi_avg_fn(decay)(tensors, targets, None)


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    tensors = (*network.parameters(), *network.buffers())
    return [tensor for tensor in tensors if tensor.is_floating_point()]


class _SampleStream(Dataset[Sample]):
    """Each sample depends only on the seed and its index, so resuming is reproducible."""

    def __init__(self, sampler: SampleFunction, seed: int) -> None:
        self.sampler = sampler
        self.seed = seed

    def __getitem__(self, index: int) -> Sample:
        return self.sampler(np.random.default_rng([self.seed, index]))


def _load_batches(
    sampler: SampleFunction, batch_size: int, seed: int, first_step: int
) -> Iterator[Sequence[Tensor]]:
    is_on_gpu = get_device_name() == "cuda"
    yield from DataLoader(
        _SampleStream(sampler, seed),
        batch_size=batch_size,
        sampler=range(first_step * batch_size, sys.maxsize),
        num_workers=min(MAX_LOADER_WORKERS, CPU_COUNT) if is_on_gpu else 0,
        # Forked workers share the frames in memory, and `sampler` need not be picklable.
        multiprocessing_context="fork" if is_on_gpu else None,
        pin_memory=is_on_gpu,
    )
