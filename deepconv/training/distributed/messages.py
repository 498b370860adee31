"""Lets the processes of a job tell each other things, and fail together.

Messages go through the coordinator, in rounds to which every process adds one. Unlike a collective
on the devices, a round may wait for hours; the heartbeat ends it if a process dies.
"""

import contextlib
import dataclasses
import json
import math
import time
from collections.abc import Iterator
from typing import Any

import jax

_VALUE, _FAILURE, _FAREWELL = b"v", b"f", b"x"
_SECONDS_TO_ANSWER = 10
_ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (TimeoutError, FloatingPointError, FileExistsError, ValueError, TypeError)
}
"""The errors that keep their type in other processes. The rest become a RuntimeError there."""


@dataclasses.dataclass
class _Rounds:
    number: int = 0
    answered: bool = True
    somebody_left: bool = False
    known_failure: BaseException | None = None


_rounds = _Rounds()


def client() -> Any:
    """The connection to the coordinator, to which JAX gives no public name."""
    from jax._src import distributed

    return distributed.global_state.client


def gather_bytes(content: bytes) -> list[bytes]:
    """Every process's `content`, by rank. Raises the error of a process that failed instead."""
    if jax.process_count() == 1:
        return [content]
    _post(_VALUE + content)
    received = _collect()
    for rank, message in enumerate(received):
        if message[:1] != _VALUE:
            kind, text = json.loads(message[1:])
            _rounds.known_failure = _ERRORS.get(kind, RuntimeError)(f"process {rank}: {text}")
            raise _rounds.known_failure
    return [message[1:] for message in received]


def gather(value: Any = None) -> list[Any]:
    """`gather_bytes` for JSON data. Without a value, it only waits for the other processes."""
    return [json.loads(content) for content in gather_bytes(json.dumps(value).encode())]


@contextlib.contextmanager
def together(*, lockstep: bool = False) -> Iterator[None]:
    """A block that all processes leave together, and with an error if any of them meets one.

    Args:
        lockstep: Whether the block runs collectives. The others may then be stuck in one, so a
            process that fails does not wait for them.
    """
    try:
        yield
    except BaseException as error:
        if jax.process_count() > 1 and error is not _rounds.known_failure:
            _rounds.known_failure = error
            _post(_FAILURE + json.dumps([type(error).__name__, str(error) or repr(error)]).encode())
            if isinstance(error, Exception) and not lockstep:
                _collect()
        raise
    gather()


def leave() -> None:
    """At exit, waits for processes that are still at work, such as the one that writes results.

    JAX itself waits only briefly and then ends them all, which is right only after a failure.
    """
    with contextlib.suppress(TimeoutError):
        if not _rounds.answered:
            _collect(_SECONDS_TO_ANSWER)
        if not _rounds.somebody_left:
            _post(_FAREWELL + json.dumps(["RuntimeError", "it has exited"]).encode())
            _collect()


def _key(number: int, rank: int) -> str:
    return f"deepconv/{number}/{rank}"


def _post(message: bytes) -> None:
    _rounds.number += 1
    _rounds.answered = False
    client().key_value_set_bytes(_key(_rounds.number, jax.process_index()), message)


def _collect(seconds: float = math.inf) -> list[bytes]:
    """The messages of this round. It polls, since a blocking call would not see Ctrl-C."""
    began = time.monotonic()
    received: list[bytes] = []
    while len(received) < jax.process_count():
        try:
            received.append(client().key_value_try_get_bytes(_key(_rounds.number, len(received))))
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            if (waited := time.monotonic() - began) > seconds:
                raise TimeoutError(f"process {len(received)} does not answer") from None
            time.sleep(min(0.002 + waited / 10, 1))
    _rounds.answered = True
    _rounds.somebody_left |= any(message[:1] == _FAREWELL for message in received)
    client().key_value_delete(_key(_rounds.number - 1, jax.process_index()))
    return received
