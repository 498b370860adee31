"""What a practitioner would write in PyTorch for a folder of images."""

import itertools
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from benchmarks.sides.pytorch.layers import build, conv_block

LEARNING_RATE, WEIGHT_DECAY, BATCH, WARMUP = 3e-3, 0.05, 64, 0.15
PREDICTION_BATCH, LOADING_BATCH = 128, 512


class PillowFiles:
    """The least that a PyTorch data set can do: bytes stay bytes, and nothing is checked."""

    def __init__(self, folder: Path) -> None:
        self.examples = [
            (entry.path, label)
            for label, subfolder in enumerate(sorted(folder.iterdir()))
            for entry in os.scandir(subfolder)
        ]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path, label = self.examples[index]
        with Image.open(path) as image:
            return np.array(image.convert("RGB")), label


def load(folder: Path, workers: int) -> Tensor:
    """All the images of a folder of classes."""
    with warnings.catch_warnings(action="ignore"):  # it advises against more workers than cores
        batches = list(DataLoader(PillowFiles(folder), LOADING_BATCH, num_workers=workers))
    return torch.cat([images for images, _ in batches])


def six_convolutions(channels: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise((channels, 32, 64, 128)):
        layers += [conv_block(inputs, outputs), nn.MaxPool2d(2, ceil_mode=True)]
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))
    return net.to(memory_format=torch.channels_last)


def augmented(images: Tensor, distort: Any) -> Tensor:
    """The affine distortions of a `deepconv.image.Distort`, on square images."""
    samples = torch.rand(6, len(images)) * 2 - 1
    angle = samples[0] * math.radians(distort.rotate_degrees)
    shear = torch.tan(samples[1] * math.radians(distort.shear_degrees))
    across, down = 1 + samples[2:4] * distort.scale
    x, y = samples[4:] * 2 * (distort.translate + distort.shift_pixels / images.shape[-1])
    cos, sin = angle.cos(), angle.sin()
    rows = [
        (cos + shear * sin) / across,
        (shear * cos - sin) / across,
        x,
        sin / down,
        cos / down,
        y,
    ]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), images.shape, align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def train(
    data: Any, test: Any, distort: Any, seconds: float, *, seed: int, bfloat16: bool
) -> dict[str, float]:
    """Trains with AdamW on all of `data` for `seconds`, with a one-cycle schedule by the clock."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    images, test_images = (torch.tensor(d.images).permute(0, 3, 1, 2) / 255 for d in (data, test))
    mean, spread = images.mean((0, 2, 3), True), images.std((0, 2, 3), keepdim=True)
    images, test_images = (images - mean) / spread, (test_images - mean) / spread
    labels = torch.tensor(data.labels).long()
    net = six_convolutions(images.shape[1], len(data.classes))
    optimizer = torch.optim.AdamW(
        net.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )

    def batches() -> Iterator[Tensor]:
        while True:
            yield from torch.randperm(len(images)).tensor_split(math.ceil(len(images) / BATCH))

    began, seen = time.perf_counter(), 0
    for batch in batches():
        if (done := (time.perf_counter() - began) / seconds) >= 1:
            break
        falling = (1 + math.cos(math.pi * max(0, done - WARMUP) / (1 - WARMUP))) / 2
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(0.04 + done / WARMUP, falling)
        inputs = augmented(images[batch], distort).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            logits = net(inputs)
        optimizer.zero_grad()
        F.cross_entropy(logits.float(), labels[batch], label_smoothing=0.1).backward()
        optimizer.step()
        seen += len(batch)
    with torch.inference_mode():
        guesses = torch.cat([net.eval()(part).argmax(1) for part in test_images.split(256)])
    error = 100 * (guesses.numpy() != test.labels).mean()
    return {"test_error": round(float(error), 2), "epochs": round(seen / len(images), 1)}


def predictor(
    layers: Sequence[dict[str, Any]], precision: str, *, compiled: bool
) -> Callable[[Path, int], Tensor]:
    """A default net with its normalisations folded away, from a folder and workers to labels."""

    def folded() -> Iterator[dict[str, Any]]:
        for layer in layers:
            if layer["kind"] == "Whiten":
                channels = 2 * layer["size"] ** 2 * layer["shape"][-1]
                yield layer | {
                    "kind": "Conv",
                    "maps": channels,
                    "stride": 1,
                    "padding": 0,
                    "groups": 1,
                }
            elif layer["kind"] not in ("Standardize", "BatchNorm", "Scale"):
                yield layer

    dtype = getattr(torch, precision)
    net = build([*folded()]).to(dtype).eval()
    if compiled:  # freezing packs the weights once
        net = torch.compile(net, dynamic=False, options={"freezing": True})

    @torch.inference_mode()
    def label(raw: Tensor) -> Tensor:
        return net(raw.permute(0, 3, 1, 2).to(dtype)).float().softmax(1).topk(2).indices

    def predict(folder: Path, workers: int) -> Tensor:
        loader = DataLoader(PillowFiles(folder), PREDICTION_BATCH, num_workers=workers)
        return torch.cat([label(raw) for raw, _ in loader])

    return predict
