"""The slice classifiers' backbone names, as a model's settings store them."""

HARALICK_RESNET = "haralick-resnet"
RESNET = "resnet"
DEEPCONVNET = "deepconvnet"

TEXTURES_INPUT_NAME = "textures"
"""The second input of a Haralick-ResNet's ONNX model."""
