"""The 95% confidence interval of an error rate."""

import math

import numpy as np

_Z = 1.959964
_SKEW_WIDENING = 1.5  # by simulation, with few and very uneven groups


def error_interval(
    mistakes: np.ndarray, chances: np.ndarray, groups: np.ndarray | None = None
) -> tuple[float, float]:
    """Where the error on more data of the same kind would lie, in percent.

    For independent images it is Wilson's interval. The images of a group, like the pixels of an
    image, err together, and so count as the number of independent ones that would vary as much
    (Korn and Graubard, 1998). Where a few groups hold most mistakes, worse ones may not have been
    met, and the interval reaches further on that side. One group alone says nothing: (0, 100).

    Args:
        mistakes: (count,).
        chances: (count,): how many mistakes there could have been.
        groups: (count,): the same value for examples that are not independent.

    Example:
        >>> wrong = np.arange(100) < 10
        >>> [round(end, 1) for end in error_interval(wrong, np.ones(100))]
        [5.5, 17.4]
    """
    if groups is not None:
        numbers = np.unique(groups, return_inverse=True)[1]
        mistakes, chances = np.bincount(numbers, mistakes), np.bincount(numbers, chances)
    mistakes, chances = (each[chances > 0].astype(np.float64) for each in (mistakes, chances))
    if len(chances) < 2:
        return 0.0, 100.0
    total = chances.sum()
    rate = min(mistakes.sum() / total, 1.0)
    fewest = total**2 / (chances @ chances)  # if each group were all right or all wrong
    is_binomial = chances.max() == 1 and np.isin(mistakes, (0, 1)).all()
    if is_binomial or rate in (0, 1):
        low, high = _wilson(rate, fewest)
        return 100 * low, 100 * high

    from scipy import special

    residuals = mistakes - rate * chances
    variance = np.sum(residuals**2 / (1 - chances / total)) / total**2
    student = special.stdtrit(max(fewest - 1, 1), 0.975)
    effective = rate * (1 - rate) / max(variance, 1e-30) * (_Z / student) ** 2
    low, high = _wilson(rate, np.clip(effective, fewest, total))
    skew = _SKEW_WIDENING * np.sum(residuals**3) / max(float(residuals @ residuals), 1e-30) ** 1.5
    low, high = low - (rate - low) * max(-skew, 0), high + (high - rate) * max(skew, 0)
    return 100 * max(float(low), 0.0), 100 * min(float(high), 1.0)


def share_interval(share: float, count: int) -> tuple[float, float]:
    """`error_interval` for `count` independent images, of which a `share` from 0 to 1 is wrong."""
    return error_interval(np.arange(count) < round(count * share), np.ones(count))


def _wilson(rate: float, count: float) -> tuple[float, float]:
    extra = _Z**2 / count
    middle = (rate + extra / 2) / (1 + extra)
    half = math.sqrt(extra * rate * (1 - rate) + extra**2 / 4) / (1 + extra)
    return float(np.clip(middle - half, 0, rate)), float(np.clip(middle + half, rate, 1))
