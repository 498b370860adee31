"""What the two sides that run on JAX have in common."""

import jax

import deepconv as dc
from benchmarks.sides.job import Spec

_events: set[str] = set()


def start(spec: Spec) -> str:
    """Opens the device, and names it."""
    dc.use_compilation_cache()
    jax.monitoring.register_event_listener(lambda event, **_: _events.add(event))
    return jax.devices(spec.device)[0].device_kind


def used_cache() -> bool:
    return "/jax/compilation_cache/cache_hits" in _events


def device_peak() -> int:
    return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
