"""What an evaluation says about a model's errors."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from deepconv.model import Evaluation
from deepconv.plots import canvas, tiles
from deepconv.tasks.intervals import share_interval

MOST_CLASSES = 50
"""A confusion matrix of more classes shows only those that are confused most."""
_MOST_CLASSES_WITH_COUNTS = 20
_LETTER_INCHES = 0.075
_LINE_INCHES = 0.16


def mistakes(evaluation: Evaluation, images: Any, *, most: int = 48) -> Figure:
    """Wrong images, most confident first: the label above each, the first two guesses below.

    Args:
        evaluation: From `deepconv.evaluate`.
        images: All the images that were evaluated, in the same order.
        most: How many to show.
    """
    if len(images) != evaluation.count:
        raise ValueError(
            f"the evaluation is of {evaluation.count:,} images, but got {len(images):,};"
            " pass all the images of the data that was evaluated"
        )
    if most < 1:
        raise ValueError(f"most must be at least 1, got {most}")
    wrong = evaluation.mistakes()
    if not len(wrong):
        figure, axes = canvas.blank(4, 0.6)
        axes.set_axis_off()
        axes.text(0.5, 0.5, f"No mistakes in {evaluation.count:,} images", ha="center", va="center")
        return figure

    shown = wrong[:most]
    classes = np.column_stack([evaluation.labels[shown], evaluation.guesses[shown, :2]])
    names = [[canvas.legible(evaluation.classes[each], 20) for each in row] for row in classes]
    drawn = tiles.pictures(np.stack([images[int(index)] for index in shown]))
    longest = max(len(name) for row in names for name in row)
    wide = drawn.shape[2] > 1.5 * drawn.shape[1]
    inches = max(1.3 if wide else 0.75, _LETTER_INCHES * (longest + 6))
    columns = int(9.1 / inches)
    figure, axes, spans = tiles.lay_out(
        tiles.wrap(drawn, columns), inches=inches, above=1.5 * _LINE_INCHES, below=2 * _LINE_INCHES
    )
    style = {"ha": "center", "fontsize": 8, "annotation_clip": False, **canvas.plain()}
    for place, (index, (label, *guesses)) in enumerate(zip(shown, names, strict=True)):
        row, x = divmod(place, columns)
        top, bottom = spans[row]
        axes.annotate(label, (x, top), (0, 3), textcoords="offset points", weight="bold", **style)
        for line, (guess, colour) in enumerate(zip(guesses, ["firebrick", "0.4"], strict=False)):
            text = f"{guess} ({evaluation.confidences[index, line]:.0%})"
            offset = (0, -10 * (line + 1))
            axes.annotate(text, (x, bottom), offset, textcoords="offset points", c=colour, **style)
    count = (
        f"{len(shown):,} of {len(wrong):,}" if len(shown) < len(wrong) else f"All {len(wrong):,}"
    )
    axes.set_title(f"{count} mistakes: label above, first and second guess below", fontsize=10)
    figure.set_size_inches(max(figure.get_figwidth(), 5), figure.get_figheight() + 0.3)
    return figure


def confusion(evaluation: Evaluation) -> Figure:
    """Counts of each guess for each label. Only mistakes are coloured.

    Of more than 50 classes, it shows the 50 that take part in the commonest confusions.
    """
    kept = _most_confused(evaluation)
    counts = evaluation.confusion()[np.ix_(kept, kept)]
    names = [canvas.legible(evaluation.classes[each], 24) for each in kept]
    longest = max(map(len, names))
    side = float(np.clip(0.42 * len(kept), 2.5, 8)) + _LETTER_INCHES * longest
    figure, axes = canvas.blank(side + 1.5, side + 0.8)
    wrong = np.ma.masked_array(counts, np.eye(len(kept), dtype=bool))
    worst = max(1, wrong.filled(0).max())
    colours = matplotlib.colormaps["Reds"].with_extremes(bad="0.85", under="white")
    cells = axes.imshow(wrong, cmap=colours, vmin=0.01, vmax=worst, interpolation="nearest")
    whole = ticker.MaxNLocator(integer=True, min_n_ticks=1)
    figure.colorbar(cells, label="mistakes", shrink=0.7, ticks=whole)
    style = {"fontsize": 9 if len(kept) <= _MOST_CLASSES_WITH_COUNTS else 7, **canvas.plain()}
    axes.set_xticks(range(len(kept)), names, rotation=90 if longest > 2 else 0, **style)
    axes.set_yticks(range(len(kept)), names, **style)
    axes.set(xlabel="guess", ylabel="label")
    if len(kept) <= _MOST_CLASSES_WITH_COUNTS:
        for label, guess in np.argwhere(counts):
            dark = label != guess and counts[label, guess] > 0.6 * worst
            text, colour = str(counts[label, guess]), "white" if dark else "black"
            place = float(guess), float(label)
            axes.text(*place, text, ha="center", va="center", fontsize=8, color=colour)
    title = f"{evaluation.error:.2f}% error"
    if len(kept) < len(evaluation.classes):
        title += f"; the {len(kept)} most confused of {len(evaluation.classes):,} classes"
    axes.set_title(title, fontsize=10)
    return figure


def _most_confused(evaluation: Evaluation) -> np.ndarray:
    pairs = np.column_stack([evaluation.labels, evaluation.guesses[:, 0]])[evaluation.wrong]
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest_first = pairs[np.argsort(-counts, kind="stable")].ravel().tolist()
    ranked = dict.fromkeys([*commonest_first, *range(len(evaluation.classes))])
    return np.sort(list(ranked)[:MOST_CLASSES])


def rejection(evaluation: Evaluation) -> Figure:
    """The error that remains as the least confident images are rejected."""
    rejected, error = evaluation.rejection()
    figure, axes = canvas.chart("images rejected (%)", "error of the rest (%)")
    axes.plot(rejected, error)
    # Most of the fall is in the first few percent, which the whole range would squeeze.
    solved = rejected[error <= 0.05 * error[0]]
    axes.set_xlim(0, np.clip(1.5 * solved[0], 5, 100) if len(solved) else 100)
    axes.set_ylim(bottom=0)
    return figure


def committee(evaluation: Evaluation) -> Figure:
    """A committee's error as members join it, beside each member's own error."""
    sizes = np.arange(1, len(evaluation.member_errors) + 1)
    figure, axes = canvas.chart("members", "error (%)")
    (together,) = axes.plot(sizes, evaluation.errors_by_size, "o-")
    (alone,) = axes.plot(sizes, evaluation.member_errors, "x", color="0.4")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(0, 1.1 * max(*evaluation.member_errors, *evaluation.errors_by_size) or 1)
    canvas.legend(figure, [(together, "committee"), (alone, "that member alone")])
    return figure


def reliability(evaluation: Evaluation) -> Figure:
    """The reliability diagram: how often first guesses are right, against their confidence.

    A calibrated model lies on the diagonal. Bars are 95% intervals, and a point's area shows how
    many images it stands for.
    """
    counts, confidence, right = evaluation.reliability()
    ends = np.array([*map(share_interval, right, counts, strict=True)]) / 100
    figure, axes = canvas.chart("confidence", "share of right answers")
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1)
    axes.vlines(confidence, *ends.T, linewidth=1)
    axes.scatter(confidence, right, 10 + 300 * counts / evaluation.count, zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    title = f"Expected calibration error {evaluation.calibration_error:.3f}"
    axes.set_title(title, fontsize=10, pad=12)  # clear of the largest point, which may lie at 1
    return figure
