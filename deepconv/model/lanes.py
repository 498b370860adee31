"""Runs compiled calls side by side.

XLA shares each operation among a CPU's cores, and for small nets they spend much of their time
waiting for one another. Whole calls on threads of their own keep every core busy. On an
accelerator, one call's transfers overlap another's work.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from deepconv import host, ops
from deepconv.data import parallel

T = TypeVar("T")
R = TypeVar("R")
_MOST_CPU_LANES = 4  # each holds working memory of its own


def count() -> int:
    """How many calls run at once."""
    return min(host.core_count(), _MOST_CPU_LANES) if ops.native_platform() == "cpu" else 2


def side_by_side(call: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(call, items)`. Compile `call` first: other threads do not see JAX's contexts."""
    return parallel.ordered_map(call, items, chunk=1, threads=count())
