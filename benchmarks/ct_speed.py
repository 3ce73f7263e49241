"""Time and memory for a 512 x 512 x 256 scan, against MONAI's sliding window over all of it.

Usage: python -m benchmarks.ct_speed [MODEL_DIRECTORY]

Each side runs in a process of its own, with the same fine network, runtime and refinement.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from learners.ct.coronary.contrast import estimate_blood_hu, standardise_hu
from learners.ct.coronary.model import CoronaryModel, CoronarySegmentation, refine_segmentation
from learners.ct.coronary.stages import COARSE, FINE
from learners.ct.phantom.scan import draw_phantom
from learners.ct.volume import Volume
from learners.metrics.frame_scores import compute_mask_dice
from learners.registry import CT_PHANTOM_MODEL

SEED = 6000
SHAPE, SPACING_MM = (256, 512, 512), (0.5, 0.35, 0.35)
Method = Callable[[Volume], CoronarySegmentation]


def write_phantom(temporary_directory: Path) -> None:
    phantom = draw_phantom(SEED, shape=SHAPE, spacing_mm=SPACING_MM)
    np.save(temporary_directory / "hu.npy", phantom.volume.hu)
    np.save(temporary_directory / "lumen.npy", phantom.lumen)


def coarse_to_fine(model: CoronaryModel) -> Method:
    return model.segment


def sliding_window(model: CoronaryModel) -> Method:
    """Return MONAI's sliding-window inference, with its default overlap of 25%."""
    import torch
    from monai.inferers import sliding_window_inference

    def run_network(patches: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(model.fine(patches.numpy())[0])

    def segment(volume: Volume) -> CoronarySegmentation:
        isotropic = volume.resample(FINE.step_mm)
        blood_hu = estimate_blood_hu(volume.resample(COARSE.step_mm))
        inputs = torch.from_numpy(standardise_hu(isotropic.hu, blood_hu))[None, None]
        logits = sliding_window_inference(
            inputs, FINE.patch_shape, 16, run_network, mode="gaussian"
        )
        whole_block = tuple(slice(0, size) for size in volume.hu.shape)
        return refine_segmentation(volume, whole_block, isotropic, logits.sigmoid_()[0, 0].numpy())

    return segment


def measure_method(
    method: Callable[[CoronaryModel], Method], model_directory: Path, temporary_directory: Path
) -> None:
    volume = Volume(np.load(temporary_directory / "hu.npy"), SPACING_MM)
    model = CoronaryModel(model_directory)
    segment = method(model)
    start_s, start_cpu_s = time.monotonic(), time.process_time()
    segmentation = segment(volume)
    model.detect_lesions(model.measure_lumen(segmentation))
    mask = segmentation.mask
    seconds = time.monotonic() - start_s
    cpu_seconds = time.process_time() - start_cpu_s
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{method.__name__}: {cpu_seconds:.1f} CPU seconds, {seconds:.1f} s, {peak_gb:.2f} GB, "
        f"Dice {compute_mask_dice(mask, np.load(temporary_directory / 'lumen.npy')):.3f}"
    )


def main() -> None:
    model_directory = Path(sys.argv[1]) if sys.argv[1:] else CT_PHANTOM_MODEL
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor,
    ):
        executor.submit(write_phantom, Path(temporary_directory)).result()
        for method in (coarse_to_fine, sliding_window):
            executor.submit(
                measure_method, method, model_directory, Path(temporary_directory)
            ).result()


if __name__ == "__main__":
    main()
