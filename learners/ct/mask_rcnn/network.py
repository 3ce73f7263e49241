"""Region-guided Mask R-CNN: torchvision's, with a prior on its features and its proposals."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNN, MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, roi_align

from learners.ct.resnet import STAGE_WIDTHS, build_small_resnet

CHANNELS = 32
LEVELS = ("0", "1", "2")
ANCHORS_PX = ((12, 18), (26, 38), (56, 90))
MIN_PRIOR_COVERAGE = 0.2

Instances = dict[str, Tensor]
"""torchvision's record of one image: `boxes`, `labels`, `masks` and, if predicted, `scores`."""


class _Pyramid(nn.Module):
    out_channels = CHANNELS

    def __init__(self) -> None:
        super().__init__()
        self.resnet = build_small_resnet(blocks_per_stage=1)
        self.pyramid = FeaturePyramidNetwork(list(STAGE_WIDTHS[: len(LEVELS)]), CHANNELS)

    def forward(self, images: Tensor) -> Any:
        return self.pyramid(dict(zip(LEVELS, self.resnet(images), strict=True)))


class _Attention(nn.Module):
    """Gates the features by the prior. Initially it halves those outside the prior."""

    def __init__(self) -> None:
        super().__init__()
        self.weigh = nn.Conv2d(CHANNELS + 1, CHANNELS, 1)

    def forward(self, features: Tensor, priors: Tensor) -> Tensor:
        prior = nn.functional.adaptive_avg_pool2d(priors, features.shape[2:4])  # type: ignore[arg-type]
        logits: Tensor = self.weigh(torch.cat([features, prior.to(features.dtype)], 1))
        return features * 2 * (logits + 2 * prior - 1).sigmoid()


class GuidedMaskRCNN(nn.Module):
    """Without `guided` it is the plain Mask R-CNN, and ignores the priors."""

    def __init__(self, class_count: int, *, guided: bool) -> None:
        super().__init__()
        mask_rcnn = MaskRCNN(
            _Pyramid(),
            rpn_anchor_generator=AnchorGenerator(ANCHORS_PX, ((0.5, 1, 2),) * len(LEVELS)),
            rpn_pre_nms_top_n_train=100,
            rpn_pre_nms_top_n_test=100,
            rpn_post_nms_top_n_train=64,
            rpn_post_nms_top_n_test=64,
            rpn_batch_size_per_image=64,
            box_roi_pool=MultiScaleRoIAlign(list(LEVELS), 7, 1, canonical_scale=96),
            box_head=TwoMLPHead(CHANNELS * 7 * 7, 128),
            box_predictor=FastRCNNPredictor(128, class_count + 1),
            box_batch_size_per_image=24,
            box_score_thresh=0.2,
            box_detections_per_img=20,
            mask_roi_pool=MultiScaleRoIAlign(list(LEVELS[:1]), 14, 1),
            mask_head=MaskRCNNHeads(CHANNELS, (CHANNELS, CHANNELS), 1),
            mask_predictor=MaskRCNNPredictor(CHANNELS, CHANNELS // 2, class_count + 1),
        )
        self.backbone = mask_rcnn.backbone
        self.rpn = mask_rcnn.rpn
        self.roi_heads = mask_rcnn.roi_heads
        self.attention = _Attention() if guided else None

    def forward(
        self, images: Tensor, priors: Tensor, targets: list[Instances] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor], Tensor]:
        """Return each image's instances, the training losses, and each image's embedding."""
        features = self.backbone(images)
        if self.attention:
            features = {name: self.attention(level, priors) for name, level in features.items()}
        sizes = [(images.shape[2], images.shape[3])] * len(images)
        # Half precision would shift box coordinates by a pixel.
        with torch.autocast(images.device.type, enabled=False):
            features = {name: level.float() for name, level in features.items()}
            proposals, losses = self.rpn(ImageList(images, sizes), features, targets)
            if self.attention:
                proposals = [
                    filter_proposals(*pair) for pair in zip(proposals, priors, strict=True)
                ]
            detections, head_losses = self.roi_heads(features, proposals, sizes, targets)
        return detections, losses | head_losses, features[LEVELS[-1]].mean((2, 3))


def filter_proposals(boxes: Tensor, prior: Tensor) -> Tensor:
    """Return the boxes of which `prior` covers at least `MIN_PRIOR_COVERAGE`."""
    coverage = roi_align(prior[None], [boxes], 1, sampling_ratio=8, aligned=True).flatten()
    return boxes[coverage >= MIN_PRIOR_COVERAGE]
