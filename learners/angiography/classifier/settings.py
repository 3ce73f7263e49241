"""The settings stored with a lesion classifier's weights."""

from pydantic import ConfigDict

from learners.inference.model_settings import ModelSettings


class ClassifierSettings(ModelSettings):
    """A classifier's `settings.json`: its timm backbone, input size and decision threshold."""

    model_config = ConfigDict(frozen=True)

    backbone: str
    frame_px: int
    threshold: float = 0.5
