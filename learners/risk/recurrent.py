"""Recurrent risk models: a Bi-LSTM, a GRU, and a hybrid with a GRU on top of a Bi-LSTM.

A vessel's profile is a sequence. A table has no order, so its features are sorted by strength and
grouped `FEATURES_PER_STEP` to a time step.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.protocol import Budget, Run
from learners.risk.cohort import PatientFeatures, RiskCohort, WeightArrays, compute_log_losses
from learners.shapes import Float64Array
from learners.training.loop import Sample, TrainingConfig, train

RecurrentLayerName = Literal["bi-lstm", "gru"]

HIDDEN_SIZE = 16
FEATURES_PER_STEP = 4
BATCH_SIZE = 64
EPOCHS, MIN_STEPS, MAX_STEPS = 20, 60, 600
VALIDATION_COUNT, MAX_STALE_VALIDATIONS = 12, 3
FEATURE_DROPOUT = 0.2
# Each sample is a whole mini-batch, which is much faster than collating rows this small.
TRAINING_CONFIG = TrainingConfig(learning_rate=0.02, batch_size=1, weight_decay=0.3)


@dataclass(frozen=True)
class RecurrentMethod:
    """A stack of recurrent `layers`, trained with early stopping."""

    layers: tuple[RecurrentLayerName, ...]

    def fit(self, training: RiskCohort, held_out: RiskCohort, seed: int) -> WeightArrays:
        table, vessels = _convert_to_float32(training.patients)
        diseased = training.diseased.astype(np.float32)

        def sample_batch(rng: np.random.Generator) -> Sample:
            rows = rng.choice(len(table), min(BATCH_SIZE, len(table)), replace=False)
            dropout_mask = rng.random((len(rows), table.shape[1])) >= FEATURE_DROPOUT
            return table[rows] * dropout_mask / (1 - FEATURE_DROPOUT), vessels[rows], diseased[rows]

        torch.manual_seed(seed)
        network = _RecurrentNetwork(self.layers, table.shape[1])
        prevalence = float(diseased.mean())
        nn.init.constant_(network.head.bias, math.log(prevalence / (1 - prevalence)))
        steps = int(np.clip(EPOCHS * len(table) / BATCH_SIZE, MIN_STEPS, MAX_STEPS))
        early_stopping = _EarlyStopping(held_out, interval=steps // VALIDATION_COUNT)
        with TemporaryDirectory() as directory, _use_single_thread():
            run = Run(Path(directory), Budget(math.inf, steps), seed)
            train(
                network,
                sample_batch,
                _compute_loss,
                TRAINING_CONFIG,
                run,
                should_stop=early_stopping.should_stop,
            )
        early_stopping.validate(network)
        return early_stopping.weights

    def predict_log_odds(self, weights: WeightArrays, patients: PatientFeatures) -> Float64Array:
        network = _RecurrentNetwork(self.layers, patients.table.shape[1])
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return _predict_log_odds(network, patients)


class _SequenceEncoder(nn.Module):
    """Maps sequences of `HIDDEN_SIZE` channels to sequences of the same shape."""

    def __init__(self, layers: Sequence[RecurrentLayerName]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.GRU(HIDDEN_SIZE, HIDDEN_SIZE, batch_first=True)
            if layer == "gru"
            else nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE // 2, batch_first=True, bidirectional=True)
            for layer in layers
        )

    def forward(self, steps: Tensor) -> Tensor:
        for layer in self.layers:
            steps, _ = layer(steps)
        return steps


class _RecurrentNetwork(nn.Module):
    def __init__(self, layers: Sequence[RecurrentLayerName], feature_count: int) -> None:
        super().__init__()
        step_count = math.ceil(feature_count / FEATURES_PER_STEP)
        self.embedding = nn.Parameter(0.1 * torch.randn(step_count, FEATURES_PER_STEP, HIDDEN_SIZE))
        self.table_reader = _SequenceEncoder(layers)
        self.vessel_embedding = nn.Linear(2, HIDDEN_SIZE)
        self.vessel_reader = _SequenceEncoder(layers)
        self.head = nn.Linear(2 * HIDDEN_SIZE, 1)

    def forward(self, table: Tensor, vessels: Tensor) -> Tensor:
        encoded = torch.cat([self._encode_table(table), self._encode_vessels(vessels)], dim=1)
        log_odds: Tensor = self.head(encoded)[:, 0]
        return log_odds

    def _encode_table(self, table: Tensor) -> Tensor:
        if not table.shape[1]:
            return table.new_zeros(len(table), HIDDEN_SIZE)
        padded = functional.pad(table, (0, -table.shape[1] % FEATURES_PER_STEP))
        grouped = padded.unflatten(1, (-1, FEATURES_PER_STEP))
        outputs: Tensor = self.table_reader(torch.einsum("bsf,sfw->bsw", grouped, self.embedding))
        return outputs.sum(dim=1) / math.sqrt(outputs.shape[1])

    def _encode_vessels(self, vessels: Tensor) -> Tensor:
        """Max-pool over time steps and vessels, since any single stenosis is disease."""
        present = ~vessels[..., 0].isnan()
        if not present.any():
            return vessels.new_zeros(len(vessels), HIDDEN_SIZE)
        diameters = 4 * vessels[present]
        slopes = diameters.diff(dim=1, prepend=diameters[:, :1])
        outputs = self.vessel_reader(self.vessel_embedding(torch.stack([diameters, slopes], dim=2)))
        peaks = vessels.new_full((*present.shape, HIDDEN_SIZE), -1.0)
        peaks[present] = outputs.amax(dim=1)
        return peaks.amax(dim=1) * present.any(dim=1, keepdim=True)


class _EarlyStopping:
    """Keeps the weights with the lowest held-out loss, validating every `interval` steps."""

    def __init__(self, held_out: RiskCohort, interval: int) -> None:
        self.held_out, self.interval = held_out, interval
        self.loss, self.stale_count = math.inf, 0
        self.weights: WeightArrays = {}

    def validate(self, network: nn.Module) -> None:
        loss = compute_log_losses(
            _predict_log_odds(network, self.held_out.patients), self.held_out.diseased
        ).mean()
        self.stale_count += 1
        if loss < self.loss:
            self.loss, self.stale_count = loss, 0
            self.weights = {
                name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()
            }

    def should_stop(self, network: nn.Module, steps: int) -> bool:
        if steps and steps % self.interval == 0:
            self.validate(network)
        return self.stale_count >= MAX_STALE_VALIDATIONS


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """Limit torch to one thread, since synchronisation dominates on tensors this small."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _convert_to_float32(patients: PatientFeatures) -> list[np.typing.NDArray[np.float32]]:
    return [patients.table.astype(np.float32), patients.vessels.astype(np.float32)]


def _compute_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    table, vessels, diseased = (part[0] for part in batch)
    # Half precision only slows a network of this size.
    with torch.autocast(table.device.type, enabled=False):
        return functional.binary_cross_entropy_with_logits(network(table, vessels), diseased)


@torch.no_grad()
def _predict_log_odds(network: nn.Module, patients: PatientFeatures) -> Float64Array:
    device = next(network.parameters()).device
    table, vessels = (
        torch.from_numpy(part).to(device).split(1024) for part in _convert_to_float32(patients)
    )
    return np.asarray(torch.cat(list(map(network, table, vessels, strict=True))).cpu(), dtype=float)
