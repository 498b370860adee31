"""Small batch-normalised nets, built with what has been learned since the talks.

The design is that of Page's "How to train your ResNet", hlb-CIFAR10 and Jordan's airbench.
"""

from collections.abc import Sequence

from deepconv.nets.network import Network, parse

WHITENING = "W2-GELU"


def stage(channels: int, *, residual: bool = False, pool: bool = True, norm: str = "BN") -> str:
    """Two batch-normalised 3x3 convolutions, or three with the last two as a residual block."""
    unit = f"{channels}C3p1-{norm}-GELU"
    first = f"{channels}C3p1-MP2-{norm}-GELU" if pool else unit
    return f"{first}-R({unit}-{unit})" if residual else f"{first}-{unit}"


def network(stages: Sequence[str], classes: int, *, stem: str = WHITENING) -> Network:
    """The stem, the stages, global max pooling and one dense layer.

    Example:
        >>> print(network([stage(8)], 10))
        STD-W2-GELU-8C3p1-MP2-BN-GELU-8C3p1-BN-GELU-GMP-X0.0625-10N
    """
    return parse("-".join(["STD", stem, *stages, f"GMP-X0.0625-{classes}N"]))
