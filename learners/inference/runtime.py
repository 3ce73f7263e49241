"""Running a trained network: ONNX Runtime on a CPU, torch in half precision on a GPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from threadpoolctl import ThreadpoolController

from learners.inference.device import CPU_COUNT, get_device_name
from learners.inference.model_settings import WEIGHTS_FILE
from learners.inference.onnx_model import INPUT_NAME, open_session
from learners.shapes import Float32Array

if TYPE_CHECKING:
    import onnxruntime
    from torch import Tensor, nn

Runtime = Callable[[Float32Array], Sequence[Float32Array]]
"""Maps a batch of preprocessed inputs to the network's outputs."""


def open_runtime(model_directory: Path, build_network: Callable[[], nn.Module]) -> Runtime:
    """Return the runtime of the model in `model_directory` for the selected device.

    A model that is only an ONNX file always runs on the CPU.

    Args:
        build_network: Returns the untrained network. It is called only for a GPU, so that CPU
            inference does not import torch.
    """
    if get_device_name() == "cuda" and (model_directory / WEIGHTS_FILE).exists():
        return TorchRuntime(model_directory, build_network(), "cuda")
    return OnnxRuntime(model_directory / "model.onnx")


def sigmoid(logits: Float32Array) -> Float32Array:
    """Return the logistic function, without overflow and without the cost of importing SciPy."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


class OnnxRuntime:
    """Runs an ONNX model: a single sample on several threads, or a batch on one thread each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Idle OpenBLAS and OpenCV threads busy-wait on the cores that the network needs.
        ThreadpoolController().select(internal_api="openblas").limit(limits=1)
        cv2.setNumThreads(1)

    @cached_property
    def _multithreaded_session(self) -> onnxruntime.InferenceSession:
        return open_session(self.path, min(CPU_COUNT, 8))

    @cached_property
    def _single_threaded_session(self) -> onnxruntime.InferenceSession:
        return open_session(self.path)

    def __call__(self, batch: Float32Array) -> Sequence[Float32Array]:
        if len(batch) == 1:
            return list(self._multithreaded_session.run(None, {INPUT_NAME: batch}))
        session = self._single_threaded_session
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            outputs = pool.map(lambda frame: session.run(None, {INPUT_NAME: frame[None]}), batch)
        return [np.concatenate(head) for head in zip(*outputs, strict=True)]


class TorchRuntime:
    """Runs a torch network on `device`, in half precision."""

    def __init__(self, model_directory: Path, network: nn.Module, device: str) -> None:
        from learners.inference.gpu import DeviceNetwork
        from learners.inference.weights import load_weights

        self.network = DeviceNetwork(load_weights(network, model_directory), device)

    def __call__(self, batch: Float32Array) -> Sequence[Float32Array]:
        parts = self.network.run_batch(self._forward, batch)
        return [np.concatenate(head) for head in zip(*parts, strict=True)]

    def _forward(self, network: nn.Module, batch: Tensor) -> list[Float32Array]:
        import torch

        device = batch.device.type
        # The out-of-memory fallback runs in full precision, which is quicker on a CPU.
        with torch.autocast(device, torch.float16, enabled=device == self.network.device):
            outputs = network(batch)
        heads = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        return [head.float().contiguous().cpu().numpy() for head in heads]
