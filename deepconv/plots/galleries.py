"""The report's sections that show single images: the worst errors, and labels that seem wrong."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from deepconv.data import Dataset
from deepconv.data.io.files import common_folder
from deepconv.model import Committee, Evaluation, Predictor, attribution
from deepconv.plots import heatmaps, page, tiles

MOST_MISTAKES = 48
MOST_SUSPECTS = 24
MOST_EXPLAINED = 8
MOST_MEMBERS = 5
MOST_ROWS = 1000


def worst_errors(model: Predictor, data: Dataset, evaluation: Evaluation, root: Path) -> str:
    """The most confident mistakes, the first of them beside their Grad-CAM."""
    title, wrong = "Worst errors", evaluation.mistakes()
    if not len(wrong):
        return page.section(title, f"There are no mistakes in these {len(data):,} images.")
    shown = wrong[:MOST_MISTAKES]
    text = f"{_some(len(shown), len(wrong))}, the most confident first."
    try:
        maps = _heat_maps(model, data, evaluation, shown[:MOST_EXPLAINED])
    except (ValueError, TypeError, NotImplementedError) as error:  # as JAX refuses a gradient
        reason = str(error).partition("\n")[0].partition(";")[0]
        maps, text = [], f"{text} This net has no Grad-CAM: {reason}."
    else:
        text += (
            " Grad-CAM is bright where the net finds evidence for a class. If that is beside the"
            " subject, the net may have learnt a background or a mark."
        )
        if len(model.members) > MOST_MEMBERS:
            text += f" The maps are those of the first {MOST_MEMBERS} members."
        if model.seen and model.seen.covers(data.take(shown[:MOST_EXPLAINED])).any():
            text += " The model that drew the maps was trained on some of these images."
    cards = []
    for place, index in enumerate(shown):
        heat = maps[place] if place < len(maps) else []
        lines = [
            name(data, index, root),
            f"Label: {_label(evaluation, index)}",
            f"Guess: {_guess(evaluation, index, 0)}",
            f"Second guess: {_guess(evaluation, index, 1)}",
        ]
        cards.append(page.card([_photograph(data, index), *heat], lines))
    explained, others = cards[: len(maps)], cards[len(maps) :]
    return page.section(title, text, page.gallery(explained, wide=True), page.gallery(others))


def suspect_labels(data: Dataset, evaluation: Evaluation, root: Path) -> str:
    """The labels that out-of-fold predictions contradict most firmly."""
    title, suspects = "Labels most likely wrong", _by_doubt(evaluation)
    text = f"Each of {len(data):,} images was labelled by a net that was not trained on it."
    if not len(suspects):
        return page.section(title, f"{text} That net agrees with every label.")
    text += (
        f" It disagrees with {len(suspects):,} of the labels, most firmly with the first here."
        " Some will be the net's own mistakes, so look at each image before you change its label."
    )
    rows = [
        (name(data, i, root), _label(evaluation, i), _guess(evaluation, i, 0))
        for i in suspects[:MOST_ROWS]
    ]
    cards = [
        page.card([_photograph(data, index)], [path, f"Label: {label}", f"Suggested: {guess}"])
        for index, (path, label, guess) in zip(suspects[:MOST_SUSPECTS], rows, strict=False)
    ]
    table = page.table(("Image", "Label", "Suggested"), rows)
    return page.section(title, text, page.gallery(cards), table)


def root_folder(sets: Sequence[Dataset | None]) -> Path:
    """Where paths start in a report, which may be passed on and should not show the rest."""
    named = (data.files for data in sets if data and data.files is not None)
    return common_folder(str(path) for paths in named for path in paths)


def name(data: Dataset, index: int, root: Path) -> str:
    """What the report calls an image: its path under `root`, or its index in the user's array."""
    if data.files is None:
        return f"number {data.positions[index]}"
    return str(Path(*Path(str(data.files[index])).absolute().parts[len(root.parts) :]))


def _by_doubt(evaluation: Evaluation) -> np.ndarray:
    """The mistakes, by how many times likelier the guess is than the label."""
    wrong = evaluation.mistakes()
    confidences = evaluation.confidences[wrong]
    is_label = evaluation.guesses[wrong] == evaluation.labels[wrong, None]
    # A label that is not among the guesses kept is no likelier than the last of them.
    of_label = np.where(is_label, confidences, confidences[:, -1:]).max(1)
    return wrong[np.argsort(of_label / confidences[:, 0], kind="stable")]


def _heat_maps(
    model: Predictor, data: Dataset, evaluation: Evaluation, indices: np.ndarray
) -> list[list[page.Tile]]:
    """For each image, the Grad-CAM of its guess and that of its label."""
    # Always as many images, so that one compiled program serves every report.
    rows = np.resize(indices, MOST_EXPLAINED)
    images, model = np.asarray(data.images[rows]), Committee(model.members[:MOST_MEMBERS])
    found: list[list[page.Tile]] = [[] for _ in indices]
    for role, classes in ("guess", evaluation.guesses[:, 0]), ("label", evaluation.labels):
        names = [evaluation.classes[each] for each in classes[rows]]
        heat = attribution.grad_cam(model, images, names, key=jax.random.key(0))
        for own, pixels, one in zip(found, heatmaps.blended(images, heat), heat, strict=False):
            own.append(page.Tile(pixels, f"For the {role}" + ("" if one.any() else ": nothing")))
    return found


def _photograph(data: Dataset, index: int) -> page.Tile:
    return page.Tile(tiles.pictures(data.images[int(index)][None])[0])


def _label(evaluation: Evaluation, index: int) -> str:
    return evaluation.classes[evaluation.labels[index]]


def _guess(evaluation: Evaluation, index: int, rank: int) -> str:
    guess = evaluation.classes[evaluation.guesses[index, rank]]
    return f"{guess} ({evaluation.confidences[index, rank]:.0%})"


def _some(shown: int, mistakes: int) -> str:
    if shown < mistakes:
        return f"These are {shown} of the {mistakes:,} mistakes"
    return "These are all the mistakes"
