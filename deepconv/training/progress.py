"""Shows how training goes: a bar in terminals and notebooks, plain lines in logs."""

import sys
import time
from collections.abc import Sequence

import tqdm

from deepconv.training.step import STANDARD_METRICS

SECONDS_BETWEEN_LINES = 10


class Progress:
    """Progress over all the steps of some networks that train together, on standard error."""

    def __init__(
        self, title: str, *, epochs: int, steps: int, done: tuple[int, int], shown: bool
    ) -> None:
        """`steps` counts those of an epoch; `done` is the epochs so far, and the steps after."""
        self._title, self._epochs, self._shown = title, epochs, shown
        self._last_line = time.monotonic()
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm.tqdm(
            desc=title,
            total=epochs * steps,
            initial=done[0] * steps + done[1],
            disable=not (shown and self._live),
            dynamic_ncols=True,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}",
        )
        if any(done) and shown:
            where = (
                f"at step {done[1]} of epoch {done[0] + 1}" if done[1] else f"after epoch {done[0]}"
            )
            self._bar.write(f"{title}: resuming {where}", file=sys.stderr)

    def advance(self, steps: int) -> None:
        self._bar.update(steps)

    def finish_epoch(self, metrics: Sequence[dict[str, float]], *, last: bool) -> None:
        """Shows the mean of the networks' metrics."""
        names = [name for name in metrics[0] if all(name in line for line in metrics)]
        mean = {name: sum(line[name] for line in metrics) / len(metrics) for name in names}
        text = f"epoch {mean['epoch']:.0f}/{self._epochs}, loss {mean['loss']:.4f}"
        own = [n for n in names if n not in STANDARD_METRICS and not n.startswith("validation_")]
        text += "".join(f", {name} {mean[name]:.4g}" for name in own)
        if "validation_error" in mean:
            text += f", validation error {mean['validation_error']:.2f}%"
        validated = [name for name in own if f"validation_{name}" in mean]
        text += "".join(f", validation {n} {mean[f'validation_{n}']:.4g}" for n in validated)
        text += f", {mean['images_per_second']:,.0f} images/s"
        self._bar.set_postfix_str(text, refresh=False)
        due = time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES
        if self._shown and not self._live and (due or last or mean["epoch"] == 1):
            print(f"{self._title}: {text}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()

    def close(self) -> None:
        self._bar.close()
