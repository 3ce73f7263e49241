"""Inference with torch that recovers from GPU out-of-memory errors."""

import copy
import logging
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import nn

from learners.inference.device import is_out_of_memory
from learners.shapes import Float32Array

log = logging.getLogger(__name__)


class DeviceNetwork:
    """A network in evaluation mode on `device`, with a CPU copy as the fallback."""

    def __init__(self, network: nn.Module, device: str) -> None:
        self.cpu_network = network.eval()
        self.device = device

    @cached_property
    def _device_network(self) -> nn.Module:
        return copy.deepcopy(self.cpu_network).to(self.device)

    def run_batch[Result](
        self, forward: Callable[..., Result], *inputs: Float32Array
    ) -> list[Result]:
        """Call `forward(network, *tensors)` on the batch, or on parts that fit in GPU memory.

        After an out-of-memory error the batch is halved, and a single sample that does not fit
        runs on the CPU. Every call starts with the whole batch, since the memory is usually held
        by a training round that ends.

        Args:
            forward: Must return its results in CPU memory.
            inputs: Arrays whose first axis is the batch.

        Returns:
            One result for each part of the batch, in order.
        """
        try:
            return [_run_forward(forward, self._device_network, self.device, inputs)]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, the traceback no longer holds the failed pass's activations.
        torch.cuda.empty_cache()
        if len(inputs[0]) == 1:
            log.warning("The GPU is out of memory at batch size 1, so a sample runs on the CPU")
            return [_run_forward(forward, self.cpu_network, "cpu", inputs)]
        halves = zip(*(np.array_split(array, 2) for array in inputs), strict=True)
        return [result for half in halves for result in self.run_batch(forward, *half)]


def _run_forward[Result](
    forward: Callable[..., Result],
    network: nn.Module,
    device: str,
    inputs: tuple[Float32Array, ...],
) -> Result:
    with torch.inference_mode():
        return forward(network, *(torch.from_numpy(array).to(device) for array in inputs))
