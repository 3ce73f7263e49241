"""The CPU recipe: fine-tuning the starter of release 0.3.0 on the three hospitals."""

import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.distilled.distillation import compute_supervised_loss
from benchmarks.distilled.samples import Sampler, SourceExample
from learners.angiography.unet.network import UNet
from learners.angiography.unet.settings import UNetSettings
from learners.inference.model_settings import WEIGHTS_FILE
from learners.inference.weights import load_weights, save_weights
from learners.protocol import Run
from learners.training.loop import TrainingConfig, train

BASE_REVISION = "b32d25e"
BASE_PATH = "learners/angiography/weights/starter"
TRAINING_CONFIG = TrainingConfig(learning_rate=9e-4, ema_decay=0.999)
SCHEDULE_STEP_COUNT = 6000
STEP_COUNT = 5069
"""Training stops here, before the cosine schedule ends."""
POSTPROCESSING = {"mirror": True, "faint_threshold": 0.12, "least_lesion_area": 120}
CROP_FRACTION = 0.77


def fine_tune_release(examples: Sequence[SourceExample], run: Run) -> UNetSettings:
    """Write the fine-tuned weights to `run.folder`, and return the settings to extend."""
    base_directory = extract_base_model(run.folder / "base")
    settings = UNetSettings.read(base_directory)
    if not (run.folder / WEIGHTS_FILE).exists():
        network = load_weights(UNet(), base_directory)
        sampler = Sampler(examples, settings.frame_px, CROP_FRACTION)
        step_count, schedule = run.budget.steps, run.budget.scale(SCHEDULE_STEP_COUNT / STEP_COUNT)
        train(
            network,
            sampler,
            compute_supervised_loss,
            TRAINING_CONFIG,
            replace(run, budget=schedule),
            lambda _, step: step >= step_count,
        )
        save_weights(network, run.folder)
    return settings.model_copy(update=POSTPROCESSING)


def average_with_release(run_directory: Path) -> UNet:
    """Return the mean of the fine-tuned weights in `run_directory` and those that they began as.

    Fine-tuning alone forgets moderate lesions, which its CADICA frames lack (WiSE-FT).
    """
    network, base = (load_weights(UNet(), path) for path in (run_directory, run_directory / "base"))
    base_state = base.state_dict()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(base_state[name], 0.5)
    return network


def extract_base_model(directory: Path) -> Path:
    """Write the starter of release 0.3.0 to `directory`, from the git history, and return that."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in (WEIGHTS_FILE, "settings.json", "model.onnx"):
        command = ["git", "show", f"{BASE_REVISION}:{BASE_PATH}/{name}"]
        (directory / name).write_bytes(subprocess.check_output(command, cwd=Path(__file__).parent))
    return directory
