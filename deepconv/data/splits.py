"""Which examples go into a small trial set, a validation set or a fold."""

from collections import Counter, defaultdict

import numpy as np


def balanced(labels: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """Returns the sorted indices of the first few examples of each class, `count` in all."""
    order = np.arange(len(labels))
    if groups is not None:
        # One frame of every track before a second frame of any: frames are near duplicates.
        pairs = np.unique(groups, return_inverse=True)[1] * (int(labels.max()) + 1) + labels
        order = np.argsort(_occurrence(pairs), kind="stable")
    return np.sort(order[np.argsort(_occurrence(labels[order]), kind="stable")[:count]])


def spread(labels: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of `count` examples from all over each class, the same on every call."""
    order = np.random.default_rng(0).permutation(len(labels))
    return order[balanced(labels[order], None, count)]


def held_out(
    rng: np.random.Generator,
    labels: np.ndarray,
    units: np.ndarray,
    share: float,
    *,
    keep: np.ndarray,
    grouped: bool,
) -> np.ndarray:
    """Marks about `share` of each class, in whole units, but none with an example to `keep`.

    Args:
        rng: Decides which.
        labels: A label or a mask for each example.
        units: As `Dataset.units`.
        share: Of all the examples; but at most half of those that are free to go, if some are not.
        keep: Whether each example must stay.
        grouped: Whether the units are groups, and not just examples with their copies.
    """
    held = np.zeros(len(labels), bool)
    free = np.flatnonzero(~np.isin(units, units[keep]))
    if not len(free):
        return held
    strata = strata_of(labels)
    share = max(share, min(0.5, share * (len(labels) / len(free))))
    if grouped:
        held[free] = _held_out_groups(rng, strata[free], units[free], share)
    else:
        firsts = free[units[free] == free]
        held = np.isin(units, firsts[_held_out_examples(rng, strata[firsts], share)])
    if labels.ndim == 3 or not np.isin(labels[held], labels[~held]).all():
        return sparing_classes(held, labels, units)
    return held


def folds(
    rng: np.random.Generator, labels: np.ndarray, units: np.ndarray, count: int, *, keep: np.ndarray
) -> np.ndarray:
    """The fold that holds out each example, or -1 if it must always be trained on.

    Whole units go, largest first, to the fold that has the least of their classes, but never so
    that a fold has all of a class. A mask counts once for each class that it shows.
    """
    shown = _classes_shown(labels)
    totals = Counter(label for classes in shown for label in classes)
    members = defaultdict[int, list[int]](list)
    for row in np.flatnonzero(~np.isin(units, units[keep])).tolist():
        members[units[row]].append(row)
    free = list(members.values())
    free = sorted((free[index] for index in rng.permutation(len(free))), key=len, reverse=True)
    assigned, sizes = np.full(len(labels), -1), [0] * count
    taken = [Counter[int]() for _ in range(count)]
    for rows in free:
        own = Counter(label for row in rows for label in shown[row])
        weights = {label: n / totals[label] ** 2 for label, n in own.items()}
        choices = [
            (sum(weight * has[label] for label, weight in weights.items()), sizes[fold], fold)
            for fold, has in enumerate(taken)
            if all(has[label] + n < totals[label] for label, n in own.items())
        ]
        if choices:
            fold = assigned[rows] = min(choices)[2]
            taken[fold].update(own)
            sizes[fold] += len(rows)
    return assigned


def strata_of(labels: np.ndarray) -> np.ndarray:
    """The labels; or zeros, for masks."""
    return labels if labels.ndim == 1 else np.zeros(len(labels), np.int32)


def _held_out_examples(rng: np.random.Generator, labels: np.ndarray, share: float) -> np.ndarray:
    """Marks `share` of each class, but never the last example of one."""
    counts = np.bincount(labels)
    quota = np.floor(share * counts).astype(int)
    # Rounding down leaves places over; they go to the classes that lost most by it.
    by_loss = np.lexsort((rng.random(len(counts)), quota - share * counts))
    with_room = by_loss[(quota < counts - 1)[by_loss]]
    quota[with_room[: max(1, round(share * len(labels))) - quota.sum()]] += 1
    order = rng.permutation(len(labels))
    held = np.empty(len(labels), bool)
    held[order] = _occurrence(labels[order]) < quota[labels[order]]
    return held


def _held_out_groups(
    rng: np.random.Generator, labels: np.ndarray, groups: np.ndarray, share: float
) -> np.ndarray:
    """Marks whole groups that come near to `share` of each class, but never all of a class."""
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.unique(groups[order], return_index=True)[1][1:])
    counts = np.bincount(labels)
    taken = np.zeros_like(counts)
    held = np.zeros(len(labels), bool)
    for group in rng.permutation(len(members)):
        classes, sizes = np.unique(labels[members[group]], return_counts=True)
        wanted = share * counts[classes] - taken[classes]
        is_nearer = np.abs(wanted - sizes).sum() < np.abs(wanted).sum()
        leaves_some = (taken[classes] + sizes < counts[classes]).all()
        if leaves_some and (is_nearer or not taken[classes].any()):
            taken[classes] += sizes
            held[members[group]] = True
    return held


def sparing_classes(held: np.ndarray, masks: np.ndarray, units: np.ndarray) -> np.ndarray:
    """`held` without the images, and their units, that the rest needs to show every class."""
    shown = _classes_shown(masks)
    kept = set[int]().union(*(shown[index] for index in np.flatnonzero(~held)))
    for index in np.flatnonzero(held):
        if not shown[index] <= kept:
            kept |= shown[index]
            held = held & (units != units[index])
    return held


def _classes_shown(labels: np.ndarray) -> list[set[int]]:
    """The class of each example, or the classes in its mask."""
    if labels.ndim == 1:
        return [{label} for label in labels.tolist()]
    return [set(np.flatnonzero(np.bincount(mask[mask >= 0])).tolist()) for mask in labels]


def _occurrence(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    occurrence = np.empty(len(values), np.int64)
    occurrence[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return occurrence
