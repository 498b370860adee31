"""Spreads decoding over the cores.

Threads are enough, because the decoders release the interpreter lock. Unlike processes they are
safe beside JAX, in notebooks and in scripts without a main guard.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from deepconv import host

_MOST_THREADS = 16
_FEWEST_TASKS_AHEAD = 4


def thread_count() -> int:
    """The cores that this process may use, up to the number that still helps."""
    return min(host.core_count(), _MOST_THREADS)


def ordered_map[T, R](
    function: Callable[[T], R], items: Iterable[T], *, chunk: int, threads: int | None = None
) -> Iterator[R]:
    """Like `map`, with threads that take `chunk` items at a time and run only a little ahead."""
    remaining, threads = iter(items), threads or thread_count()
    pending: collections.deque[Future[list[R]]] = collections.deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="deepconv_reader")
    try:
        while part := list(itertools.islice(remaining, chunk)):
            pending.append(pool.submit(list, map(function, part)))
            if len(pending) > max(2 * threads, _FEWEST_TASKS_AHEAD):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
