"""One DropConnect layer, forward and backward, beside PyTorch with a mask for each example."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.runner import timing
from benchmarks.runner.timing import Record
from benchmarks.sides.job import repeating

TURNS, TURN_SECONDS = 5, 0.1


def layer(folder: Path, batch: int, units: int) -> Iterator[Record]:
    """Each side has a fresh process, which imports only its own library."""
    import jax

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    peers = [
        timing.in_fresh_process(_with_torch, device, batch, units, *variant)
        for variant in (("float32", False), ("bfloat16", False), ("float32", True))
    ]
    yield from timing.compared(timing.in_fresh_process(_with_deepconv, batch, units), *peers)


def _with_deepconv(batch: int, units: int) -> Record:
    import jax
    import numpy as np

    from deepconv import ops

    def both(key: jax.Array, g: jax.Array, *operands: jax.Array) -> Any:
        y, pull = jax.vjp(lambda *operands: ops.dropconnect(key, *operands), *operands)
        return y, pull(g)

    shapes = (batch, units), (batch, units), (units, units), (units,)
    rng = np.random.default_rng(0)
    arrays = jax.random.key(0), *jax.device_put([rng.normal(size=s).astype("f") for s in shapes])
    compiled: Any = jax.jit(both).lower(*arrays).compile(ops.compiler_options())
    record = _measure("deepconv", "float32", lambda: compiled(*arrays), jax.block_until_ready)
    if jax.default_backend() != "cpu":  # the allocator's peak would include the compiler's trials
        used = compiled.memory_analysis()
        record["extra_megabytes"] = (used.temp_size_in_bytes + used.output_size_in_bytes) / 1e6
    return record


def _with_torch(device: str, batch: int, units: int, precision: str, compiled: bool) -> Record:
    import torch

    from benchmarks.sides.pytorch.layers import DropConnect, Layer

    dtype, variant = getattr(torch, precision), precision + " compiled" * compiled
    described = Layer({"shape": (units,), "units": units, "rate": 0.5, "changed": []})
    layer = DropConnect(described, 1).to(device)
    x = torch.randn(batch, units, device=device, dtype=dtype, requires_grad=True)
    g = torch.randn(batch, units, device=device, dtype=dtype)

    def fusable(x: torch.Tensor) -> torch.Tensor:
        """As sums, so that the compiler need not store the masked weights."""
        kept = torch.rand(batch, units, units, device=device) >= 0.5
        bias = (torch.rand(batch, units, device=device) >= 0.5) * layer.bias
        return (kept * layer.weight * x[:, None]).sum(-1) + bias

    function = torch.compile(fusable) if compiled else layer

    def both() -> Any:
        return torch.autograd.grad(function(x), [x, *layer.parameters()], g)

    if compiled:
        both()
    if device == "cpu":
        return _measure("torch", variant, both, lambda _: None)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    record = _measure("torch", variant, both, lambda _: torch.cuda.synchronize())
    return record | {"extra_megabytes": (torch.cuda.max_memory_allocated() - before) / 1e6}


def _measure(
    side: str, variant: str, once: Callable[[], Any], wait: Callable[[Any], Any]
) -> Record:
    """The time of a call in each turn, and how far the first call raises the resident memory."""
    before = timing.megabytes("VmRSS")
    timer = timing.Timer(repeating(1, once, wait))
    extra = timing.megabytes() - before
    timer.turn(TURN_SECONDS)  # finds the number of calls
    times = [1 / timer.turn(TURN_SECONDS) for _ in range(TURNS)]
    return timing.record(side, variant, times) | {"extra_megabytes": extra}
