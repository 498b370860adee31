"""Import of pretrained ResNets and ConvNeXts from timm's files, without PyTorch."""

from deepconv.interchange.timm.pretrained import Pretrained, read
from deepconv.interchange.timm.sources import recognizes

__all__ = ["Pretrained", "read", "recognizes"]
