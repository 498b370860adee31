"""Temperature scaling (Guo et al., 2017): one number that makes confidences mean what they say."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_CANDIDATES = np.geomspace(0.1, 10, 93)


def scaled(probabilities: Any, temperature: float) -> Any:
    """softmax(log(probabilities) / temperature), in NumPy or JAX. The order of classes stays."""
    if temperature == 1:
        return probabilities
    powers = (probabilities / probabilities.max(-1, keepdims=True)) ** (1 / temperature)
    return powers / powers.sum(-1, keepdims=True)


def best(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """The temperature at which the top answers' confidences best predict which are right.

    Args:
        batches: Held-out probabilities (count, classes), with their labels.
    """
    rights, parts = [], []
    for probabilities, labels in batches:
        rights.append(probabilities.argmax(1) == labels)
        parts.append([scaled(probabilities.astype(np.float64), t).max(1) for t in _CANDIDATES])
    right = np.concatenate(rights)
    confidences = np.concatenate(parts, axis=1).clip(1e-12, 1 - 1e-12)
    # Platt's imagined extra mistake: a sample without any does not prove certainty.
    wanted = right * (right.sum() + 1) / (right.sum() + 2)
    losses = -(np.log(confidences) @ wanted + np.log1p(-confidences) @ (1 - wanted))
    return float(f"{_CANDIDATES[losses.argmin()]:.3g}")
