"""Saving and loading weights as safetensors, a format that cannot execute code."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from learners.errors import build_damaged_model_error
from learners.inference.model_settings import WEIGHTS_FILE


def save_weights(network: nn.Module, model_directory: Path) -> None:
    """Write the weights of `network` to `model_directory`.

    Kernels are stored in half precision. Normalization statistics would overflow in it.
    """
    state = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).contiguous()
        for name, tensor in network.state_dict().items()
    }
    (model_directory / WEIGHTS_FILE).write_bytes(save(state))


def load_weights[Network: nn.Module](network: Network, model_directory: Path) -> Network:
    """Load the weights in `model_directory` into `network`, and return `network`.

    Raises:
        UserError: The file is missing or corrupt, or does not match `network`.
    """
    try:
        network.load_state_dict(load_file(model_directory / WEIGHTS_FILE))
    except FileNotFoundError, SafetensorError, RuntimeError:
        raise build_damaged_model_error(model_directory / WEIGHTS_FILE) from None
    return network
