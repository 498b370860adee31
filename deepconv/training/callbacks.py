"""What a user can run after each epoch: a function of their own, early stopping or logging."""

import dataclasses
import functools
import math
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from deepconv.model import Model

Metrics = Mapping[str, float]


@dataclasses.dataclass(frozen=True, eq=False)
class Epoch:
    """What a callback is told when a net has finished an epoch.

    Attributes:
        number: From 1.
        metrics: This epoch's line of the history.
        history: The lines of all epochs so far, those before a resumption too.
        member: The net's place in its committee, from 0; None under `fit`.
        leads: Where several processes train one net, each runs the callbacks. This is true in one.
    """

    number: int
    metrics: Metrics
    history: Sequence[Metrics] = dataclasses.field(repr=False)
    member: int | None
    leads: bool
    _make_model: Callable[[], Model] = dataclasses.field(repr=False)

    @functools.cached_property
    def model(self) -> Model:
        """The net as it is after this epoch. It is fetched from the device only if asked for."""
        return self._make_model()


Callback = Callable[[Epoch], object]


def notify(
    callbacks: Sequence[Callback],
    history: Sequence[Metrics],
    make_model: Callable[[], Model],
    *,
    member: int | None,
    leads: bool,
) -> bool:
    """Tells every callback of the last epoch in `history`. Returns whether any wants to stop."""
    epoch = Epoch(len(history), dict(history[-1]), tuple(history), member, leads, make_model)
    answers = [callback(epoch) for callback in callbacks]
    reference = weakref.ref(epoch)
    del epoch
    if kept := reference():  # the next step overwrites the weights on the device
        _ = kept.model
    # Only a truth value counts: a lambda may return whatever its last call did.
    return any(getattr(answer, "dtype", type(answer)) == bool and answer for answer in answers)  # noqa: E721


@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """Stops training when a metric no longer improves. The model gets its best epoch's weights.

    Attributes:
        patience: How many epochs in a row may fail to improve on the best.
        monitor: A name in the history, such as "validation_error" or "loss".
        mode: "min" if lower is better, or "max".
        min_delta: A gain must exceed this to count.
    """

    patience: int = 5
    _: dataclasses.KW_ONLY
    monitor: str = "validation_error"
    mode: str = "min"
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        if self.patience < 1 or self.min_delta < 0 or self.mode not in ("min", "max"):
            raise ValueError(f"{self} needs patience >= 1, min_delta >= 0 and mode 'min' or 'max'")

    def __call__(self, epoch: Epoch) -> bool:
        return epoch.number - self.best_epoch(epoch.history) >= self.patience

    def best_epoch(self, history: Sequence[Metrics]) -> int:
        """The number of the epoch whose weights are kept; 0 while the metric has been NaN."""
        number, best = 0, math.inf
        for place, line in enumerate(history, 1):
            if self.monitor not in line:
                raise ValueError(f"monitor must be one of {', '.join(line)}; got {self.monitor!r}")
            value = line[self.monitor] * (1 if self.mode == "min" else -1)
            if value < best - self.min_delta:
                number, best = place, value
        return number


class TensorBoard:
    """Logs each epoch's metrics, for `tensorboard --logdir=FOLDER`.

    It needs `pip install "deepconv[tensorboard]"`. A committee's members get a subfolder each.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        try:
            import tensorboardX  # noqa: F401
        except ImportError:
            raise ImportError('TensorBoard needs: pip install "deepconv[tensorboard]"') from None
        self._folder = Path(folder).expanduser()
        self._writers: dict[tuple[int | None, int], Any] = {}  # by member and its next epoch

    def __call__(self, epoch: Epoch) -> None:
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.proto.summary_pb2 import Summary

        if not epoch.leads:
            return
        event = functools.partial(Event, wall_time=time.time(), step=epoch.number)
        if not (writer := self._writers.pop((epoch.member, epoch.number), None)):
            writer = self._open(epoch.member)
            # This hides the epochs that a killed run logged after its last checkpoint.
            writer.write_event(event(session_log=SessionLog(status=SessionLog.START)))
        values = [Summary.Value(tag=n, simple_value=x) for n, x in epoch.metrics.items()]
        writer.write_event(event(summary=Summary(value=[v for v in values if v.tag != "epoch"])))
        writer.flush()
        self._writers[epoch.member, epoch.number + 1] = writer

    def _open(self, member: int | None) -> Any:
        # `SummaryWriter` writes from a thread, and its `flush` does not wait for that.
        from tensorboardX.event_file_writer import EventsWriter

        folder = self._folder if member is None else self._folder / f"member-{member}"
        folder.mkdir(parents=True, exist_ok=True)
        writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
        weakref.finalize(self, writer.close)
        return writer


def early_stopping(callbacks: Sequence[Callback], *, validated: bool) -> EarlyStopping | None:
    """The one among `callbacks`, if any. Refuses callbacks that could only fail after an epoch."""
    if not isinstance(callbacks, Sequence) or not all(
        callable(each) and not isinstance(each, type) for each in callbacks
    ):
        raise TypeError(
            "callbacks must be a list of functions of an epoch, such as"
            f" [deepconv.training.EarlyStopping(3)]; got {callbacks!r}"
        )
    found = [each for each in callbacks if isinstance(each, EarlyStopping)]
    if len(found) > 1:
        raise ValueError("a model keeps the weights of one epoch; give only one EarlyStopping")
    if found and found[0].monitor.startswith("validation_") and not validated:
        raise ValueError(f"{found[0]} needs validation data; pass validation=")
    return found[0] if found else None
