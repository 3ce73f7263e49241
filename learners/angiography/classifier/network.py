"""The lesion classifier's network."""

import timm
import torch
from timm.layers.norm import LayerNorm2d
from torch import Tensor, nn

from learners.angiography.unet.pruning import accept_pruned_weights
from learners.errors import UserError

HEAD_GAIN = 10


class LesionNetwork(nn.Module):
    """Scores each location and pools by log-mean-exp, since a mean would dilute a small lesion."""

    def __init__(self, backbone: str, *, imagenet: bool = False) -> None:
        super().__init__()
        try:
            self.encoder = timm.create_model(
                backbone, pretrained=imagenet, features_only=True, in_chans=1
            )
        except (RuntimeError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"timm could not create the backbone {backbone!r}: {cause}") from error
        if getattr(self.encoder, "pretrained_cfg", {}).get("fixed_input_size"):
            raise UserError(
                f"the backbone {backbone!r} takes only one size of image; "
                "choose a convolutional one, such as resnet18"
            )
        accept_pruned_weights(self.encoder)
        widths = self.encoder.feature_info.channels()[-2:]  # type: ignore[union-attr,operator]
        self.norms = nn.ModuleList(LayerNorm2d(width) for width in widths)
        self.heads = nn.ModuleList(nn.Conv2d(width, 1, 1) for width in widths)
        for weight in self.heads.parameters():
            nn.init.zeros_(weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return each frame's logit and embedding."""
        levels = self.encoder(images.contiguous(memory_format=torch.channels_last))[-2:]
        levels = [norm(level) for norm, level in zip(self.norms, levels, strict=True)]
        location_scores = [
            head(level).flatten(1) for head, level in zip(self.heads, levels, strict=True)
        ]
        # The gain lets the new heads learn faster than the encoder beneath them changes.
        scores = HEAD_GAIN * torch.cat(location_scores, dim=1).float()
        logits = scores.logsumexp(1) - torch.zeros_like(scores).logsumexp(1)
        return logits, levels[0].mean((2, 3))
