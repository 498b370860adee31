"""Wan, Zeiler, Zhang, LeCun and Fergus, "Regularization of neural networks using DropConnect"."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import deepconv as dc
from deepconv.image import Distort, LocalContrastNorm, Views
from deepconv.training import Steps
from experiments.harness import Row
from experiments.papers import layers

_FACTORS = (1, 0.5, 0.1, 0.05, 0.01, 0.005, 0.001)
_INFERENCE = "inference takes the limit of the paper's 1,000 Gaussian draws"
_DENSE = f"tanh is the scaled one; {_INFERENCE}."
_CONVOLUTIONAL = (
    "inputs are standardised, and first weights scaled by their fan-in; MNIST's kernels and pools,"
    f" the degrees of rotation and the test views are ours; {_INFERENCE}."
)
_SECOND_LOOK = (
    "the three ReLU rows were not treated alike. DropConnect had scored 1.46 at the others' rate"
    " and 60 epochs, and was then given a rate chosen on held-out digits and 100 epochs. The net"
    " with neither regulariser had scored 1.17 and 1.29 with earlier recipes."
)


def variants(net: str) -> dict[str, str]:
    """A DropConnect net with no regulariser, with Dropout on the same layers, and as it is."""
    layer = re.compile(r"(\d+)DC([\d.]+)-(\w+)")
    return {
        "none": layer.sub(r"\1N-\3", net),
        "dropout": layer.sub(r"\1N-\3-D\2", net),
        "dropconnect": net,
    }


def published(rate: float, a: int, b: int, c: int, *, momentum: float = 0.9) -> dict[str, Any]:
    """The settings of the paper's schedule "a-b-c"."""
    lengths = tuple(filter(None, (a, b, b, c, c, c, c)))
    schedule = Steps(_FACTORS[: len(lengths)], lengths)
    return {
        "optimizer": dc.SGD(rate, momentum=momentum, bias_rate_factor=2, schedule=schedule),
        "task": dc.tasks.Classify(),
        "epochs": sum(lengths),
        "batch_size": 128,
    }


def compared(
    name: str,
    fast: dc.Recipe,
    paper: dict[str, Any],
    errors: Sequence[float],
    votes: Sequence[float] = (),
    note: str = _CONVOLUTIONAL,
    fast_for_dropconnect: dc.Recipe | None = None,
    **extras: Any,
) -> Iterator[Row]:
    """The rows of one net under each of its `variants`: alone, and as a vote of five."""
    for table, count, figures in ("dropconnect", 1, errors), ("dropconnect-vote", 5, votes):
        for (kind, net), error in zip(variants(str(fast.net)).items(), figures, strict=False):
            ours = fast_for_dropconnect if kind == "dropconnect" and fast_for_dropconnect else fast
            recipes = [ours.replace(net=net)] * count, [fast.replace(net=net, **paper)] * count
            yield Row(f"{table}/{name}-{kind}", error, *recipes, reconstructed=note, **extras)


# No label smoothing or weight decay: they are regularisers too, and the table compares with none.
DIGITS = dc.Recipe(
    dc.nets.parse(layers("dropconnect-mnist")), optimizer=dc.Adam(0.001), epochs=60, batch_size=256
)
OBJECTS = dc.Recipe(
    dc.nets.parse(f"STD-{layers('dropconnect-cifar10')}"),
    optimizer=dc.Muon(0.015),
    epochs=30,
    batch_size=256,
)


def _dense(activation: str, errors: Sequence[float], votes: Sequence[float]) -> Iterator[Row]:
    fast = DIGITS.replace(net=str(DIGITS.net).replace("RELU", activation.upper()))
    paper = published(0.1, 600, 400, 20) | {"init": dc.nets.Init("normal", 0.1)}
    # On held-out digits, DropConnect wants a higher rate than the other two.
    bolder = fast.replace(optimizer=dc.Adam(0.004), epochs=100)
    look = _SECOND_LOOK if activation == "relu" else ""
    return compared(activation, fast, paper, errors, votes, _DENSE, bolder, second_look=look)


def _conv(
    name: str, distort: Distort, errors: Sequence[float], votes: Sequence[float]
) -> Iterator[Row]:
    fast = OBJECTS.replace(net=f"STD-{layers('dropconnect-mnist-conv')}", distort=distort)
    return compared(name, fast, published(0.01, 700, 200, 100, momentum=0), errors, votes)


_DISTORTED = Distort(crop=24, rotate_degrees=15, scale=0.15)
MNIST = [
    *_dense("relu", (1.62, 1.28, 1.20), (1.40, 1.20, 1.12)),
    *_dense("sigmoid", (1.78, 1.38, 1.55), (1.74, 1.36, 1.48)),
    *_dense("tanh", (1.65, 1.58, 1.36), (1.49, 1.55, 1.35)),
    *_conv("conv", Distort(), (0.77, 0.59, 0.63), (0.67, 0.52, 0.57)),
    *_conv("cropped", Distort(crop=24), (0.50, 0.39, 0.39), (0.38, 0.35, 0.32)),
    *_conv("distorted", _DISTORTED, (0.30, 0.28, 0.28), (0.21, 0.27, 0.21)),
]

_LOCAL = OBJECTS.replace(
    net=f"STD-{layers('dropconnect-cifar10-local')}",
    distort=Distort(crop=24, flip=True),
    views=Views(crop=24, corners=True, flip=True),
    epochs=100,
)
_LOCAL_PAPER = published(0.001, 700, 300, 50)
CIFAR10 = [
    *compared("quick", OBJECTS, published(0.001, 150, 0, 0), (23.5, 19.7, 18.7)),
    *compared("local", _LOCAL, _LOCAL_PAPER, (11.18, 11.52, 11.10), (10.22, 9.83, 9.41)),
    Row(
        "dropconnect-vote/local-dropconnect-12",
        9.32,
        [_LOCAL] * 12,
        [_LOCAL.replace(**_LOCAL_PAPER)] * 12,
        reconstructed=_CONVOLUTIONAL,
    ),
]

_HOUSE_NUMBERS = OBJECTS.replace(
    net=f"STD-{layers('dropconnect-svhn')}",
    preprocess=(LocalContrastNorm(),),
    distort=Distort(crop=28, rotate_degrees=15, scale=0.15),
    epochs=20,
)
SVHN = [
    *compared(
        "local",
        _HOUSE_NUMBERS,
        published(0.001, 100, 50, 10),
        (2.26, 2.25, 2.23),
        (1.94, 1.96, 1.94),
    )
]
