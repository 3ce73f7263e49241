"""The software and hardware on which a run is reproducible."""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions

from annotator.prediction.provenance import RunEnvironment
from learners.inference.device import get_device_name
from learners.protocol import Budget

NUMERICAL_PACKAGES = frozenset(
    {
        *("angio-annotator", "monai", "numpy", "onnx", "onnxruntime", "opencv-python-headless"),
        *("ray", "scikit-image", "scipy", "shapely", "timm", "torch", "torchvision"),
        "ultralytics-opencv-headless",
    }
)


def describe_environment(*, is_on_cluster: bool) -> RunEnvironment:
    """Return what can change a run's weights apart from its data and options."""
    # A learner that never imported torch did not use it, and importing it takes seconds.
    torch = sys.modules.get("torch")
    device = get_device_name()
    versions = {
        package.name: package.version
        for name in sorted(NUMERICAL_PACKAGES)
        for package in distributions(name=name)
    }
    return RunEnvironment(
        platform=f"{platform.system()} {platform.machine()}",
        device=torch.cuda.get_device_name() if torch and device == "cuda" else device,
        cpu_capability=torch.backends.cpu.get_cpu_capability() if torch else None,
        thread_count=torch.get_num_threads() if torch else None,
        is_on_cluster=is_on_cluster,
        packages={"python": platform.python_version(), **versions},
    )


@contextmanager
def use_deterministic_kernels(budget: Budget) -> Iterator[None]:
    """Make a GPU use deterministic kernels for a step budget. A CPU's kernels already are."""
    if budget.steps is None or get_device_name() != "cuda":
        yield
        return
    import torch

    was_enabled = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_enabled)
