"""CIFAR-10: Fergus's pooling tables, Cireşan's table of maps and his committee, and our records."""

import deepconv as dc
from deepconv.image import Clahe, Conorm, Distort, EdgeMaps, HatMaps, Histeq, Imadjust, Views
from experiments.harness import Experiment, Row, main
from experiments.papers import (
    autoencoders,
    dropconnect,
    dropout,
    idsia,
    maxout,
    modern,
    stochastic_pooling,
)

FERGUS = stochastic_pooling.Family(classes=10, first="MEAN")

POOLING = [
    FERGUS.row(
        "pooling/stochastic",
        "stochastic",
        (3.20, 15.20),
        curve=True,
        figures=("filters", "mistakes", "unpooling"),
    ),
    FERGUS.row("pooling/max", "max", (0.0, 19.40), curve=True),
    FERGUS.row("pooling/average", "average", (1.92, 19.24), curve=True),
]

# Trained with: (error on the training set, test error by the pooling used at test time).
_TRAIN_TEST = {
    "stochastic": (
        3.20,
        {
            "weighted": 15.20,
            "stochastic": 17.49,
            "stochastic10": 15.51,
            "stochastic100": 15.12,
            "max": 17.66,
            "average": 53.50,
        },
    ),
    "weighted": (0.0, {"weighted": 19.40, "stochastic": 24.00, "max": 22.45, "average": 58.97}),
    "max": (0.0, {"max": 19.40, "stochastic": 32.75, "weighted": 30.00}),
    "average": (1.92, {"average": 19.24, "stochastic": 44.25, "weighted": 40.09}),
}
_SAMPLED = {"stochastic10": ("stochastic", 10), "stochastic100": ("stochastic", 100)}
TRAIN_TEST = [
    FERGUS.row(
        f"train-test/{trained}-{tested}",
        trained,
        (train_error, error),
        test_pooling=_SAMPLED.get(tested, (tested, 1)),
    )
    for trained, (train_error, errors) in _TRAIN_TEST.items()
    for tested, error in errors.items()
]

# Errors on the training and the test set, by pooling and window.
_POOL_SIZE = {
    "stochastic": {2: (3.18, 16.55), 3: (3.4, 15.13), 4: (4.38, 15.71), 5: (6.4, 15.86)},
    "max": {2: (0.0, 21.11), 3: (0.0, 19.53), 4: (0.0, 18.59), 5: (0.0, 19.25)},
    "average": {2: (0.25, 20.74), 3: (1.8, 19.52), 4: (4.88, 18.83), 5: (9.08, 19.38)},
}
POOL_SIZE = [
    FERGUS.row(f"pool-size/{pooling}-{side}", pooling, errors, window=side, sweep=(pooling, side))
    for pooling, by_window in _POOL_SIZE.items()
    for side, errors in by_window.items()
]

REDUCED = FERGUS.reduced(
    {
        1000: (61, 55.5, 55),
        2000: (55, 48.5, 45.5),
        3000: (51.5, 42.5, 39),
        5000: (43.5, 35.5, 33),
        10000: (35.5, 30.5, 25.5),
        25000: (24.5, 23.5, 19),
    }
)

_FILTERS = {"": (), "edge": (EdgeMaps(),), "hat": (HatMaps(13),)}


def _maps(maps: int, translate: int, filters: str, error: float, spread: float) -> Row:
    name = "-".join(filter(None, [f"maps/{maps}M", "translated" if translate else "", filters]))
    recipe = dc.Recipe(
        dc.nets.parse(f"STD-{maps}C3-MP3-{maps}C3-MP2-{maps}C3-MP2-300N-100N-10N"),
        preprocess=_FILTERS[filters],
        distort=Distort(translate=translate / 100),
        optimizer=dc.Muon(0.025, weight_decay=0.1),
        task=dc.tasks.Classify(label_smoothing=0.1),
        epochs=25,
        batch_size=256,
    )
    return idsia.row(
        name,
        error,
        recipe,
        idsia.decay(500, 0.993),
        "the layer sizes and the rate are second-hand; the epochs and the filters' radii are ours",
        published_spread=spread,
        figures=("filters", "distortions") if maps == 300 else (),
    )


MAPS = [
    _maps(100, 0, "", 28.87, 0.37),
    _maps(100, 0, "edge", 29.11, 0.36),
    _maps(100, 5, "", 20.26, 0.21),
    _maps(100, 5, "edge", 21.87, 0.57),
    _maps(100, 5, "hat", 21.44, 0.44),
    _maps(200, 5, "", 19.90, 0.16),
    _maps(300, 5, "", 19.51, 0.18),
    _maps(400, 5, "", 19.54, 0.16),
]

_COLUMN = dc.Recipe(
    dc.nets.parse("STD-300C3-MP2-300C2-MP2-300C3-MP2-300C2-MP2-300N-100N-10N"),
    distort=Distort(translate=0.15, scale=0.15, rotate_degrees=5),
    optimizer=dc.Muon(0.025, weight_decay=0.1),
    task=dc.tasks.Classify(label_smoothing=0.1),
    epochs=30,
    batch_size=256,
)
_NORMALISED = [
    _COLUMN.replace(preprocess=step) for step in (Imadjust(), Histeq(), Clahe(), Conorm())
]
COMMITTEE = idsia.row(
    "committee/8",
    11.75,
    [_COLUMN] * 4 + _NORMALISED,
    idsia.decay(500, 0.993),
    "no recipe is published for the slide's 11.75, so this is the multi-column paper's, which"
    " reached 11.21; its net fits only if pool sizes round up",
    figures=("committee",),
)

_QUICK = modern.recipe(
    [modern.stage(64), modern.stage(256), modern.stage(256)],
    classes=10,
    rate=0.17,
    distort=Distort(shift_pixels=2, flip=True, border="mirror"),
    views=Views(flip=True, shift_pixels=1),
    epochs=8,
    batch_size=1000,
)
_BEST = modern.recipe(
    [modern.stage(maps, residual=True) for maps in (128, 384, 512)],
    classes=10,
    rate=0.08,
    distort=Distort(shift_pixels=4, flip=True, border="mirror", cutout=12),
    views=_QUICK.views,
    epochs=50,
    batch_size=1000,
)
RECORDS = [
    Row("records/94", None, _QUICK),
    Row("records/cpu", None, _QUICK.replace(epochs=24, distort=_BEST.distort)),
    Row("records/best", None, _BEST),
]

OTHER_NETS = [*dropout.CIFAR10, *dropout.WHERE_TO_DROP, *dropconnect.CIFAR10, *maxout.CIFAR10]

EXPERIMENT = Experiment(
    "cifar10",
    "CIFAR-10",
    data="cifar10",
    rows=[
        *POOLING,
        *TRAIN_TEST,
        *POOL_SIZE,
        *REDUCED,
        *MAPS,
        COMMITTEE,
        *OTHER_NETS,
        *autoencoders.CIFAR10,
        *RECORDS,
    ],
    headline="pooling/*",
    others={"the best before Cireşan's committee": 18.81},
)

if __name__ == "__main__":
    main(EXPERIMENT)
