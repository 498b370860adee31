"""timm's own ResNets and ConvNeXts, with random weights."""

import functools
from typing import Any

import torch


@functools.cache
def import_timm() -> Any:
    """timm, which imports torchvision but needs none of its operators here."""
    try:
        import torchvision  # noqa: F401
    except RuntimeError:  # Its CUDA build, beside a PyTorch without CUDA, lacks two operators.
        for name in "nms", "qnms":
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    import timm

    return timm
