"""Exporting and opening ONNX files, the format in which models are served on a CPU."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from learners.errors import build_damaged_model_error

if TYPE_CHECKING:
    import onnxruntime
    from torch import Tensor, nn

INPUT_NAME = "images"


def export_onnx(
    network: nn.Module,
    example_input: Tensor,
    path: Path,
    output_names: Sequence[str] = ("logits",),
    dynamic_axes: Sequence[int] = (),
) -> None:
    """Write `network` to `path` as an ONNX model with one input, named `images`.

    Args:
        example_input: A tensor of the shape that the model will accept.
        output_names: The names of the network's outputs, in order. The runtime reads outputs by
            index, so it also runs files whose outputs have no names.
        dynamic_axes: The axes of the input whose size may differ from that of `example_input`.
    """
    import torch

    # The tracing exporter is ten times quicker, and writes no source paths into the file.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (example_input,),
            path,
            input_names=[INPUT_NAME],
            output_names=list(output_names),
            dynamic_axes={INPUT_NAME: list(dynamic_axes)},
            dynamo=False,
        )


def open_session(path: Path, thread_count: int = 1) -> onnxruntime.InferenceSession:
    """Open the model at `path` on the CPU, with telemetry disabled.

    Raises:
        UserError: The file is missing or is not a valid ONNX model.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Idle threads would otherwise spin on the cores that decoding and Label Studio need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except (
        errors.NoSuchFile,
        errors.InvalidProtobuf,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.Fail,
    ):
        raise build_damaged_model_error(path) from None
