"""Ultralytics' segmentation network and loss, with its network access disabled.

Its trainer is not used: it fetches fonts and weights, reports to trackers and writes pickles.
"""

import os
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from learners.errors import UserError

_CONFIG_DIRECTORY = TemporaryDirectory(prefix="angio-annotator-")
os.environ |= {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "YOLO_VERBOSE": "0",
    "ULTRALYTICS_SAFE_LOAD": "1",
    "YOLO_CONFIG_DIR": _CONFIG_DIRECTORY.name,
}
os.environ.pop("ULTRALYTICS_API_KEY", None)

from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.nn.tasks import SegmentationModel, torch_safe_load  # noqa: E402

_ARCHITECTURE = re.compile(r"yolo(v8|11)([nsmlx])-seg")
_SIZE_BY_STEM_WIDTH = {
    "v8": {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"},
    "11": {16: "n", 32: "s", 64: "m", 96: "x"},
}


class YoloNetwork(nn.Module):
    """A YOLO segmentation network for grey images."""

    def __init__(self, architecture: str, class_count: int) -> None:
        super().__init__()
        if not _ARCHITECTURE.fullmatch(architecture):
            raise UserError(f"{architecture!r} is neither a file nor a size such as yolov8n-seg")
        self.model = SegmentationModel(f"{architecture}.yaml", nc=class_count, verbose=False)
        self.model.args = get_cfg()
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return detections (box, class scores, mask coefficients), prototypes and embeddings."""
        (detections, prototypes), raw_outputs = self.model(_convert_to_rgb(images))
        return detections, prototypes, raw_outputs["feats"][-1].mean((2, 3))


def load_checkpoint(path: Path, class_count: int) -> tuple[str, YoloNetwork]:
    """Load an Ultralytics .pt file without executing its pickle.

    Returns:
        The architecture's name, and the network. Layers whose shape differs are left untrained.
    """
    try:
        checkpoint: dict[str, Any] = torch_safe_load(path)[0]
        source = checkpoint.get("ema") or checkpoint["model"]
        weights = source.float().state_dict()
        family = "11" if "C3k2" in str(source.yaml["backbone"]) else "v8"
        size = (
            source.yaml.get("scale")
            or _SIZE_BY_STEM_WIDTH[family][len(weights["model.0.conv.weight"])]
        )
    except pickle.UnpicklingError, RuntimeError, TypeError, KeyError, AssertionError, EOFError:
        raise UserError(
            f"{path.name} is not a YOLOv8 or YOLO11 checkpoint that is safe to load"
        ) from None
    network = YoloNetwork(architecture := f"yolo{family}{size}-seg", class_count)
    network_state = network.model.state_dict()
    matching_weights = {
        name: value
        for name, value in weights.items()
        if name in network_state and network_state[name].shape == value.shape
    }
    network.model.load_state_dict(matching_weights, strict=False)
    return architecture, network


def compute_yolo_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """Return Ultralytics' loss per image, for a batch of images, objects and instance maps.

    The objects have a row of class and box for each instance, padded with rows of -1.
    """
    assert isinstance(network, YoloNetwork)
    images, objects, instances = batch
    is_object = objects[..., 0] >= 0
    targets = {
        "batch_idx": is_object.nonzero()[:, 0].float(),
        "cls": objects[is_object][:, :1],
        "bboxes": objects[is_object][:, 1:],
        "masks": instances,
    }
    raw_outputs = network.model(_convert_to_rgb(images))
    float_outputs = {
        name: [feature.float() for feature in value] if isinstance(value, list) else value.float()
        for name, value in raw_outputs.items()
    }
    with torch.autocast(images.device.type, enabled=False):
        losses: Tensor = network.model.loss(targets, float_outputs)[0]
    return losses.sum() / len(images)


def _convert_to_rgb(images: Tensor) -> Tensor:
    """Return three channels from about 0 to 1, as published weights expect."""
    rgb = (0.5 + 0.2 * images).expand(-1, 3, -1, -1)
    return rgb.contiguous(memory_format=torch.channels_last)
