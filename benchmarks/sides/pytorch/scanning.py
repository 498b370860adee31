"""The PyTorch peers of scanning, on a CPU: the same net with dilations, and a U-Net."""

import itertools
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import deepconv as dc
from benchmarks.sides.pytorch.layers import conv_block

UNET_CHANNELS = (16, 32, 64, 64)
_CROP, _BATCH, _RATE = 128, 4, 0.005


def dilated(
    model: dc.Model, image: np.ndarray, precision: str, *, compiled: bool
) -> Callable[[], np.ndarray]:
    """Scans with a net of convolutions, each followed by MP2, and two dense layers."""
    dtype, params = getattr(torch, precision), model.variables["params"]
    names = [*sorted(name for name in params if name.startswith("conv")), "dense0", "output"]
    layers, channels = [], model.input_shape[2]
    for name in names:
        kernel, bias = (torch.tensor(np.array(params[name][part])) for part in ("kernel", "bias"))
        size = round((kernel.numel() / channels / len(bias)) ** 0.5)
        kernel = kernel.reshape(size, size, channels, -1).permute(3, 2, 0, 1)
        layers.append((kernel.to(dtype, memory_format=torch.channels_last), bias.to(dtype)))
        channels = len(bias)

    def forward(x: Tensor) -> Tensor:
        step = 1
        for name, (kernel, bias) in zip(names, layers, strict=True):
            x = F.conv2d(x, kernel, bias, dilation=step)
            if name.startswith("conv"):  # faster than max_pool2d with a dilation
                x = torch.maximum(x[:, :, :-step], x[:, :, step:])
                x, step = torch.maximum(x[..., :-step], x[..., step:]), 2 * step
            x = x if name == "output" else 1.7159 * torch.tanh(x * (2 / 3))
        return x[0].permute(1, 2, 0).float().softmax(-1)

    run = torch.compile(forward, options={"freezing": True}) if compiled else forward

    @torch.no_grad()
    def scan() -> np.ndarray:
        x = F.pad(_as_tensor(image[None]), (model.input_shape[0] // 2,) * 4, "reflect")
        return run(x.to(dtype, memory_format=torch.channels_last)).numpy()

    return scan


class UNet(nn.Module):
    """Two batch-normalised 3x3 convolutions at each scale, down and up."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            map(conv_block, (channels, *UNET_CHANNELS), UNET_CHANNELS, strict=False)
        )
        self.up = nn.ModuleList(
            conv_block(a + b, b) for a, b in itertools.pairwise(UNET_CHANNELS[::-1])
        )
        self.output = nn.Conv2d(UNET_CHANNELS[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skip], 1))
        return self.output(x)


def train_unet(
    data: dc.data.Dataset, masks: np.ndarray, *, seconds: float
) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """Adam, falling to zero over the time given, on flipped and turned crops.

    Returns:
        The function from an image to its mean probabilities over eight flips and turns, and the
        number of steps taken.
    """
    torch.manual_seed(0)
    rng, images = np.random.default_rng(0), data.images[:]
    net = UNet(images.shape[3], len(data.classes)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(net.parameters(), _RATE, fused=True)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=dc.ops.compute_dtype().itemsize == 2)

    def crop() -> list[np.ndarray]:
        index, top, left = rng.integers(
            [len(masks), *(size - _CROP + 1 for size in masks.shape[1:])]
        )
        turns, step = int(rng.integers(4)), rng.choice([1, -1])
        parts = (whole[index, top : top + _CROP, left : left + _CROP] for whole in (images, masks))
        return [np.rot90(part[::step], turns) for part in parts]

    began, steps = time.perf_counter(), 0
    while (done := (time.perf_counter() - began) / seconds) < 1:
        inputs, targets = map(np.stack, zip(*(crop() for _ in range(_BATCH)), strict=True))
        optimizer.param_groups[0]["lr"] = _RATE * (1 - done)
        with autocast:
            logits = net(_as_tensor(inputs))
        F.cross_entropy(logits.float(), torch.tensor(targets).long(), ignore_index=-1).backward()
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    net.eval()

    @torch.no_grad()
    def scan(image: np.ndarray) -> np.ndarray:
        views = []
        for turns, step in itertools.product(range(4), (1, -1)):
            with autocast:
                logits = net(_as_tensor(np.rot90(image[::step], turns)[None]))
            views.append(
                np.rot90(logits[0].float().softmax(0).permute(1, 2, 0).numpy(), -turns)[::step]
            )
        return np.mean(views, axis=0)

    return scan, steps


def _as_tensor(images: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(images)).permute(0, 3, 1, 2) / 255
