"""Decides by the time how many steps to take at once, when to checkpoint and when to give up."""

import contextlib
import time
from collections.abc import Iterator

from deepconv import ops

SECONDS_PER_CALL = (2.0, 15.0)
"""The least and the most time between two pauses of the device, unless an epoch is shorter."""
STEPS_PER_CALL = 16
"""Within those bounds. On a CPU, each call maps its memory afresh, which can cost half a step."""
SECONDS_BETWEEN_CHECKPOINTS = (60.0, 180.0)
"""The least within an epoch, and the most at any place."""
CHECKPOINT_SHARE = 0.03
"""Within those bounds, saving takes no more than this share of the time."""
QUICK_SAVE_SECONDS = 0.02
LEAST_SECONDS = 5.0
"""However near its deadline, a run trains for this long or to the end of an epoch."""


class Clock:
    """The times of one group of runs. None of them changes the weights.

    Attributes:
        steps_per_call: How many steps to take before the next pause.
    """

    def __init__(self, deadline: float | None) -> None:
        self.steps_per_call = 1
        self._deadline = deadline
        self._seconds_per_step = self._trained_seconds = self._saving_seconds = 0.0
        self._last_save = time.perf_counter()

    def count(self, steps: int, seconds: float) -> None:
        """Learns the pace from the latest steps."""
        self._seconds_per_step = seconds / steps
        self._trained_seconds += seconds
        fewest, most = (bound / self._seconds_per_step for bound in SECONDS_PER_CALL)
        self.steps_per_call = max(1, round(min(max(STEPS_PER_CALL, fewest), most)))

    def is_late(self, steps_left: int, *, within_epoch: bool) -> bool:
        """Whether the next call would pass the deadline, if its epoch has `steps_left`."""
        if self._deadline is None or (within_epoch and self._trained_seconds < LEAST_SECONDS):
            return False
        needed = self._seconds_per_step * min(self.steps_per_call, steps_left)
        return time.time() + needed > self._deadline

    def checkpoint_is_due(self, *, within_epoch: bool) -> bool:
        """After every epoch, unless that would slow short ones; and by the time, in long ones."""
        least, most = SECONDS_BETWEEN_CHECKPOINTS
        quick = ops.native_platform() == "cpu" and self._saving_seconds < QUICK_SAVE_SECONDS
        affordable = 0 if quick else min(self._saving_seconds / CHECKPOINT_SHARE, most)
        return time.perf_counter() - self._last_save >= max(affordable, least * within_epoch)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Times the writing of a checkpoint."""
        began = time.perf_counter()
        yield
        self._last_save = time.perf_counter()
        self._saving_seconds = self._last_save - began
