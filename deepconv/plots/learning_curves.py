"""The report's section on whether more images would help."""

import math
from collections.abc import Mapping

from deepconv.plots import canvas, page
from deepconv.tasks.intervals import share_interval


def section(errors: Mapping[int, float], scored: int) -> str:
    """The curve, and what it shows.

    Args:
        errors: The error in percent after training on each number of images.
        scored: How many independent images each error was measured on.
    """
    points = sorted(errors.items())
    if not all(count > 0 and 0 <= error <= 100 for count, error in points):
        raise ValueError(
            f"learning_curve must give an error in percent for each number of images, as"
            f" {{50: 12.5, 100: 8.0}} does; got {errors}"
        )
    counts, values = zip(*points, strict=True)
    intervals = [share_interval(error / 100, scored) for error in values]
    figure, axes = canvas.chart("training images", "error (%)")
    axes.plot(counts, values, "o-", clip_on=False)
    axes.vlines(counts, *zip(*intervals, strict=True), linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    text = f"{_verdict(points, intervals[-1][1])} The bars are 95% intervals."
    return page.section("Would more images help?", text, page.picture(figure, "Learning curve"))


def _verdict(points: list[tuple[int, float]], highest_by_chance: float) -> str:
    """Judges the last doubling of the images: earlier gains say little about the next."""
    *earlier, (most, last) = points
    if not earlier:
        return "One number of images cannot show that."
    fewer, before = min(earlier, key=lambda point: abs(math.log2(most / point[0]) - 1))
    change = f"From {fewer:,} to {most:,} images, the error went from {before:.1f}% to {last:.1f}%."
    if before > highest_by_chance:
        return f"{change} It is still falling, so more images of the same kind will probably help."
    if before > last:
        return f"{change} A fall that small may be chance, so more images may or may not help."
    return f"{change} It did not fall, so the curve gives no sign that more images would help."
