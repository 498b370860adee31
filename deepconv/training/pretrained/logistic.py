"""Multinomial logistic regression on standardised features, solved to convergence."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_LEAST_SPREAD = 0.05
"""As a share of the typical feature's, so that a nearly dead channel's noise is not magnified."""
_CURVATURE = 0.02
"""A guess at an example's p(1 - p). It only scales the search, and does not move the optimum."""


class Head(NamedTuple):
    """The logits `(features - mean) * factor @ kernel + bias`, which `STD-10N` computes."""

    mean: np.ndarray
    factor: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) * self.factor @ self.kernel + self.bias


def fit(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    penalties: Sequence[float],
    prior: Head,
) -> Iterator[Head]:
    """Yields the best head for each penalty in turn. Each search starts from the one before.

    It minimises `weights @ cross_entropy + penalty / 2 * sum(change ** 2)`, where `change` is what
    is added to the kernel and the bias of `prior`. That sum also has the squares of `change`'s
    logits for the `_deviations`. So, as in linear discriminant analysis, the head relies less on
    what varies within a class, such as pose and light.
    """
    from scipy import linalg, optimize, special

    mean, spread = features.mean(0), features.std(0)
    floor = _LEAST_SPREAD * np.median(spread)
    factor = 1 / np.maximum(spread, floor if floor > 0 else max(spread.max(), 1))
    kernel = prior.kernel * (prior.factor / factor)[:, None]
    start = Head(mean, factor, kernel, prior.logits(mean))
    # Along the principal axes the problem is smaller, and nearly round once each is scaled.
    rows = np.column_stack([(features - mean) * factor, np.ones(len(features), features.dtype)])
    axes, variances = _principal_axes(rows)
    rows = rows @ axes
    deviations = _deviations(rows, labels)
    metric = np.eye(len(variances)) + deviations.T @ deviations
    variances, whitening = linalg.eigh(np.diag(variances), metric)
    axes, rows = (each @ whitening.astype(each.dtype) for each in (axes, rows))
    offset = start.logits(features)
    truth = np.arange(len(labels)), labels

    def loss(flat: np.ndarray, penalty: float, scale: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(len(scale), -1) * scale
        logs = special.log_softmax(np.add(offset, rows @ change.astype(rows.dtype), dtype=float), 1)
        slopes = np.exp(logs)
        slopes[truth] -= 1
        gradient = rows.T @ (slopes * weights[:, None]).astype(rows.dtype) + penalty * change
        return penalty / 2 * np.sum(change**2) - weights @ logs[truth], (gradient * scale).ravel()

    change = np.zeros((len(variances), len(start.bias)))
    for penalty in penalties:
        scale = (_CURVATURE * variances[:, None] + penalty) ** -0.5
        first, limits = (change / scale).ravel(), {"maxiter": 200, "ftol": 1e-7}
        best = optimize.minimize(loss, first, (penalty, scale), "L-BFGS-B", True, options=limits)
        change = best.x.reshape(change.shape) * scale
        added = axes @ change.astype(axes.dtype)
        yield start._replace(kernel=start.kernel + added[:-1], bias=start.bias + added[-1])


def _deviations(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row less the mean of its class, scaled to a mean squared length of 1."""
    deviations = rows.copy()
    for label in np.unique(labels):
        deviations[labels == label] -= deviations[labels == label].mean(0)
    # The floor keeps rounding errors small where a class is all copies of one image.
    return deviations / max(float(np.mean(np.sum(deviations**2, 1))), 1) ** 0.5


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that span `rows`, and the rows' sum of squares along each."""
    is_wide = len(rows) < rows.shape[1]
    sums, vectors = np.linalg.eigh((rows @ rows.T if is_wide else rows.T @ rows).astype(float))
    kept = sums > 1e-6 * sums[-1]
    sums, vectors = sums[kept], vectors[:, kept].astype(rows.dtype)
    return rows.T @ vectors / np.sqrt(sums, dtype=rows.dtype) if is_wide else vectors, sums
