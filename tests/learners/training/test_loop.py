import copy

import numpy as np
import pytest
import torch
from torch import nn

from learners.curves import read_curve
from learners.errors import UserError
from learners.protocol import Budget, Run
from learners.training import loop as training
from learners.training.convolutions import speed_up_depthwise, speed_up_pointwise
from learners.training.loop import TrainingConfig, train


def sample_pair(rng):
    x = rng.normal(size=1).astype(np.float32)
    return x, 3 * x


def compute_loss(network, batch):
    return (network(batch[0]).float() - batch[1]).square().mean()


def fit_weight(directory, loss_function=compute_loss, progress=lambda *_: None):
    torch.manual_seed(0)
    train(
        network := nn.Linear(1, 1),
        sample_pair,
        loss_function,
        TrainingConfig(0.2),
        Run(directory, Budget(1, 80), 0, progress),
    )
    return network.weight.item()


def test_train_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def interrupt(_, completed_fraction):
        if completed_fraction > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        fit_weight(tmp_path / "broken", progress=interrupt)
    reported = []
    resumed = fit_weight(
        tmp_path / "broken",
        progress=lambda _, completed_fraction: reported.append(completed_fraction),
    )
    assert resumed == fit_weight(tmp_path / "whole") == pytest.approx(3, abs=0.2)
    assert reported[0] > 0.5


def test_train_rejects_a_nan_loss(tmp_path):
    with pytest.raises(UserError, match="diverged"):
        fit_weight(tmp_path, lambda *arguments: compute_loss(*arguments) * np.nan)


def test_train_reports_a_corrupt_checkpoint_once(tmp_path):
    (tmp_path / training.CHECKPOINT_FILE).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(UserError, match="corrupt"):
        fit_weight(tmp_path)
    assert fit_weight(tmp_path) == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    ("size", "stride", "height"), [(3, 2, 12), (5, 1, 9), (5, 2, 11), (7, 1, 8)]
)
def test_speed_up_depthwise_preserves_gradients(size, stride, height):
    torch.manual_seed(0)
    reference = nn.Conv2d(4, 4, size, stride, size // 2, groups=4, bias=False)
    speed_up_depthwise(fast := copy.deepcopy(reference))
    image = torch.randn(2, 4, height, height + 1, requires_grad=True)
    assert type(fast) is not nn.Conv2d
    torch.testing.assert_close(
        *(torch.autograd.grad(n(image).sin().sum(), (image, n.weight)) for n in (fast, reference))
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_speed_up_pointwise_preserves_gradients(stride):
    torch.manual_seed(0)
    speed_up_pointwise(fast := copy.deepcopy(reference := nn.Conv2d(4, 6, 1, stride)))
    image = torch.randn(2, 4, 9, 10, requires_grad=True)
    assert type(fast) is not nn.Conv2d
    torch.testing.assert_close(
        *(torch.autograd.grad(n(image).sin().sum(), (image, n.weight)) for n in (fast, reference))
    )


def test_train_returns_the_sample_count(tmp_path):
    run = Run(tmp_path, Budget(1, steps=5))
    assert (
        train(nn.Linear(1, 1), sample_pair, compute_loss, TrainingConfig(0.2, batch_size=3), run)
        == 15
    )


def test_train_scales_the_update_by_the_prior_sample_count(tmp_path):
    def compute_change(prior_sample_count):
        nn.init.zeros_((network := nn.Linear(1, 1)).weight)
        config = TrainingConfig(0.01, prior_sample_count=prior_sample_count)
        train(network, sample_pair, compute_loss, config, Run(tmp_path, Budget(1, steps=40)))
        return network.weight.item()

    assert 0 < compute_change(1_000_000) < compute_change(320) / 10


def fit_dropout_network(directory, progress=lambda *_: None):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 4), nn.Dropout(), nn.Linear(4, 1))
    run = Run(directory, Budget(1, 20), 0, progress)
    train(network, sample_pair, compute_loss, TrainingConfig(0.1), run, score_network=lambda _: 0.5)
    return network[0].weight.tolist(), read_curve(directory)


def test_train_resumes_to_the_same_dropout_masks_and_curve(tmp_path, monkeypatch):
    def interrupt(_, completed_fraction):
        if completed_fraction > 0.6:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    with pytest.raises(KeyboardInterrupt):
        fit_dropout_network(tmp_path / "resumed", interrupt)
    assert fit_dropout_network(tmp_path / "resumed") == fit_dropout_network(tmp_path / "whole")


@pytest.mark.parametrize(
    ("scores", "expected_steps", "best_index"),
    [
        ([0.2, 0.6, 0.5, 0.602, 0.4, 0.5, 0.5], 70, 3),
        ([0] * 8 + [0.3] + [0.2] * 5, 140, 8),
        ([index / 25 for index in range(25)], 250, 24),
    ],
)
def test_train_stops_at_a_plateau_with_the_best_weights(
    tmp_path, scores, expected_steps, best_index
):
    scored_weights = []

    def score_network(network):
        scored_weights.append(network.weight.item())
        return scores[len(scored_weights) - 1]

    run = Run(tmp_path, Budget(1, 250), stops_at_plateau=True)
    network, config = nn.Linear(1, 1), TrainingConfig(0.01, batch_size=1)
    step_count = train(network, sample_pair, compute_loss, config, run, score_network=score_network)
    assert (step_count, network.weight.item()) == (expected_steps, scored_weights[best_index])
    curve = read_curve(tmp_path)
    assert [
        point.validation_score for point in curve if point.validation_score is not None
    ] == scores


def test_train_updates_the_teacher_that_the_loss_function_reads(tmp_path):
    nn.init.zeros_((network := nn.Linear(1, 1)).weight)
    teacher, states = training.EmaTeacher(network), []

    def record_teacher(network, batch):
        states.append(
            (teacher.spent_fraction, teacher.network.weight.item(), network.weight.item())
        )
        return compute_loss(network, batch)

    run = Run(tmp_path, Budget(1, steps=20))
    train(network, sample_pair, record_teacher, TrainingConfig(0.05), run, teacher=teacher)
    spent_fraction, teacher_weight, student_weight = states[10]
    assert spent_fraction == 0.5
    assert 0 < teacher_weight < student_weight
    assert not teacher.network.training
