"""The CIFAR-10 pooling net with a user's pool in plain array code, beside the same in PyTorch."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.runner import timing
from benchmarks.runner.timing import Record

BATCH, STEPS_PER_EPOCH, TEMPERATURE = 128, 8, 0.5
FORMULAS = ("averages", "softmax")
"""Two ways to write one pool: a ratio of two average pools, and a softmax over stacked cells."""


def pool(folder: Path, steps: int) -> Iterator[Record]:
    """The time of a training step with plain SGD. Each variant has a fresh process."""
    for formula in FORMULAS:
        variants = itertools.product(("float32", "bfloat16"), (False, True))
        peers = [timing.in_fresh_process(_with_torch, formula, steps, *each) for each in variants]
        yield from timing.compared(timing.in_fresh_process(_with_deepconv, formula, steps), *peers)


def _with_deepconv(formula: str, steps: int) -> Record:
    import jax
    import jax.numpy as jnp
    import numpy as np

    import deepconv as dc

    class SoftPool(dc.nets.Pool):
        spelling = "TP{window}"

        def __call__(self, x: jax.Array, scope: Any) -> jax.Array:
            geometry = self.geometry(scope)
            if formula == "softmax":
                cells = jnp.stack(dc.ops.window_cells(x, outside=-1e4, **geometry))
                return (jax.nn.softmax(cells / TEMPERATURE, 0) * cells).sum(0)
            weights = jnp.exp(jnp.minimum(x / TEMPERATURE, 30))
            total = dc.ops.average_pool(weights, **geometry)
            return dc.ops.average_pool(weights * x, **geometry) / total

    images = np.random.default_rng(0).integers(
        0, 256, (STEPS_PER_EPOCH * BATCH, 32, 32, 3), np.uint8
    )
    data = dc.data.Dataset(images, np.arange(len(images)) % 10)
    net = dc.nets.parse("64C5p2-RELU-TP3s2-" * 3 + "10N")
    recipe = dc.Recipe(net, optimizer=dc.SGD(1e-3), epochs=steps + 1)
    history = dc.fit(jax.random.key(0), recipe, data, progress=False).history
    times = [epoch["seconds"] / STEPS_PER_EPOCH for epoch in history[1:]]
    return timing.record("deepconv", formula, times)


def _with_torch(formula: str, steps: int, precision: str, compiled: bool) -> Record:
    import torch
    from torch.nn import functional

    def pooled(x: torch.Tensor) -> torch.Tensor:
        if formula == "softmax":
            size, x = x.shape[-1], functional.pad(x, (0, 1, 0, 1), value=-1e4)
            offsets = itertools.product(range(3), repeat=2)
            cells = torch.stack(
                [x[..., i : i + size - 1 : 2, j : j + size - 1 : 2] for i, j in offsets]
            )
            return (torch.softmax(cells / TEMPERATURE, 0) * cells).sum(0)
        weights = torch.exp((x / TEMPERATURE).clamp(max=30))
        total = functional.avg_pool2d(weights, 3, 2, ceil_mode=True)
        return functional.avg_pool2d(weights * x, 3, 2, ceil_mode=True) / total

    layers = [torch.nn.Conv2d(inputs, 64, 5, padding=2) for inputs in (3, 64, 64)]
    net = torch.nn.ModuleList([*layers, torch.nn.Linear(1024, 10)])
    net = net.to(memory_format=torch.channels_last)
    images = torch.rand(BATCH, 3, 32, 32).to(memory_format=torch.channels_last)
    labels, optimizer = torch.arange(BATCH) % 10, torch.optim.SGD(net.parameters(), 1e-3, 0.9)

    def loss(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            for layer in layers:
                x = pooled(layer(x).relu())
            return functional.cross_entropy(net[-1](x.flatten(1)), labels)

    function: Callable[..., Any] = torch.compile(loss) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        function(images).backward()
        optimizer.step()

    times = [timing.timed(step) for _ in range(steps + 2)][2:]
    return timing.record("torch", f"{formula}, {precision}" + " compiled" * compiled, times)
