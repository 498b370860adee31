"""Times one DropConnect layer, forward and backward, beside PyTorch with a mask for each example.

python -m benchmarks.dropconnect [--json FILE] [--compile]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks import memory
from benchmarks.standalone import in_fresh_process, publish

BATCH, INPUTS, OUTPUTS = 128, 800, 800
TURNS, TURN_SECONDS = 5, 0.1


def with_deepconv() -> dict[str, Any]:
    import jax
    import numpy as np

    from deepconv import ops

    def both(key: jax.Array, g: jax.Array, *operands: jax.Array) -> Any:
        y, pull = jax.vjp(lambda *operands: ops.dropconnect(key, *operands), *operands)
        return y, pull(g)

    shapes = (BATCH, OUTPUTS), (BATCH, INPUTS), (INPUTS, OUTPUTS), (OUTPUTS,)
    rng = np.random.default_rng(0)
    arrays = jax.random.key(0), *jax.device_put([rng.normal(size=s).astype("f") for s in shapes])
    compiled: Any = jax.jit(both).lower(*arrays).compile(ops.compiler_options())
    result = _measure(lambda: compiled(*arrays), jax.block_until_ready)
    if jax.default_backend() != "cpu":  # the allocator's peak would include the compiler's trials
        used = compiled.memory_analysis()
        result["extra_mb"] = round((used.temp_size_in_bytes + used.output_size_in_bytes) / 1e6, 1)
    return result


def with_torch(precision: str, compiled: bool) -> dict[str, Any]:
    import torch

    from benchmarks.sides.torch_layers import DropConnect

    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", getattr(torch, precision)
    layer = DropConnect(SimpleNamespace(shape=(INPUTS,), units=OUTPUTS, rate=0.5), 1).to(device)
    x = torch.randn(BATCH, INPUTS, device=device, dtype=dtype, requires_grad=True)
    g = torch.randn(BATCH, OUTPUTS, device=device, dtype=dtype)

    def fusable(x: torch.Tensor) -> torch.Tensor:
        """As sums, so that the compiler need not store the masked weights."""
        kept = torch.rand(BATCH, OUTPUTS, INPUTS, device=device) >= 0.5
        bias = (torch.rand(BATCH, OUTPUTS, device=device) >= 0.5) * layer.bias
        return (kept * layer.weight * x[:, None]).sum(-1) + bias

    function = torch.compile(fusable) if compiled else layer

    def both() -> Any:
        return torch.autograd.grad(function(x), [x, *layer.parameters()], g)

    if compiled:
        both()
    if device == "cpu":
        return _measure(both, lambda _: None)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = _measure(both, lambda _: torch.cuda.synchronize())
    return result | {"extra_mb": round((torch.cuda.max_memory_allocated() - before) / 1e6, 1)}


def _measure(once: Callable[[], Any], wait: Callable[[Any], Any]) -> dict[str, Any]:
    """The time of a call in each turn, and how far the first call raises the resident memory."""

    def turn(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            result = once()
        wait(result)
        return (time.perf_counter() - began) / calls

    before = memory.resident_bytes()
    turn(1)
    extra = memory.peak_bytes() - before
    calls = max(1, int(TURN_SECONDS / turn(1)))
    turns = [round(1e3 * turn(calls), 3) for _ in range(TURNS)]
    return {"ms": statistics.median(turns), "turns": turns, "extra_mb": round(extra / 1e6, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    flags = parser.parse_args()
    peers = {name: in_fresh_process(with_torch, name, False) for name in ("float32", "bfloat16")}
    if flags.compile:
        peers["compiled"] = in_fresh_process(with_torch, "float32", True)
    ours = in_fresh_process(with_deepconv)
    best = {name: min(peer[name] for peer in peers.values()) for name in ("ms", "extra_mb")}
    results = {
        "shape": [BATCH, INPUTS, OUTPUTS],
        "deepconv": ours,
        "torch": peers,
        "times_as_fast": round(best["ms"] / ours["ms"], 1),
        "share_of_memory": round(ours["extra_mb"] / best["extra_mb"], 3),
    }
    publish("dropconnect", results, flags.json, ["torch"])


if __name__ == "__main__":
    main()
