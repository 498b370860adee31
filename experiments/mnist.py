"""MNIST: Cireşan's table of depths and his 35 columns, the pooling tables, and our record."""

import deepconv as dc
from deepconv.image import Distort, NormalizeWidth, Pad
from experiments.harness import Experiment, Row, main
from experiments.papers import (
    autoencoders,
    big_mlp,
    dropconnect,
    dropout,
    idsia,
    lenet,
    maxout,
    modern,
    stochastic_pooling,
)

COLUMN = dc.Recipe(
    dc.nets.parse("STD-20C4-MP2-40C5-MP3-150N-10N"),
    preprocess=(Pad(29),),
    distort=idsia.CHARACTER_DISTORTIONS,
    epochs=80,
    batch_size=256,
)
_SHOWN = ("filters", "distortions", "mistakes")

_DEPTHS = {
    "20M-60M": (1.02, "20C4-MP2-60C5-MP3"),
    "20M-60M-150N": (0.55, "20C4-MP2-60C5-MP3-150N"),
    "20M-60M-100M-150N": (0.38, "20C4-MP2-60C4-MP2-100C3-150N"),
    "20M-40M-60M-80M-100M-120M-150N": (0.35, "20C4-40C3-MP2-60C3-80C3-MP2-100C3-120C2-150N"),
}
DEPTH = [
    idsia.row(
        f"depth/{name}",
        error,
        COLUMN.replace(net=f"STD-{layers}-10N", epochs=50),
        idsia.decay(500, 0.993),
        "the paper gives only the numbers of maps, so kernels and pools are ours, and maps are"
        " fully connected; the distortions' strengths are those of its sister papers",
        figures=_SHOWN if error == 0.35 else (),
        top=2 if error == 0.35 else None,
    )
    for name, (error, layers) in _DEPTHS.items()
]

_COLUMNS = {"original": COLUMN} | {
    f"W{width}": COLUMN.replace(preprocess=(NormalizeWidth(width), Pad(29)))
    for width in idsia.WIDTHS
}
_COLUMN_ERRORS = (0.47, 0.52, 0.44, 0.43, 0.40, 0.40, 0.39)
_PUBLISHED = (
    idsia.decay(800, 0.993),
    "the distortions' strengths are second-hand; the rate stays at its floor after epoch 500;"
    " narrow digits keep their width because of their shape, where the paper looks at their label",
)
COLUMNS = [
    idsia.row(f"columns/{name}", error, recipe, *_PUBLISHED, figures=_SHOWN * (recipe is COLUMN))
    for (name, recipe), error in zip(_COLUMNS.items(), _COLUMN_ERRORS, strict=True)
]
COMMITTEES = [
    idsia.row(
        "committee/7",
        None,
        [*_COLUMNS.values()],
        *_PUBLISHED,
        figures=("committee", "rejection"),
    ),
    idsia.row(
        "committee/35",
        0.23,
        [*_COLUMNS.values()] * 5,
        *_PUBLISHED,
        figures=("committee", "rejection", "mistakes"),
    ),
]

_BRIEF = tuple(
    _COLUMNS[name].replace(epochs=10) for name in ("original", "W12", "W14", "W16", "W18")
)
DISTILLATION = [
    Row("distillation/member", None, _BRIEF[0]),
    Row("distillation/committee", None, _BRIEF),
    Row("distillation/student", None, _BRIEF[0], teachers=_BRIEF),
]

FERGUS = stochastic_pooling.Family(classes=10)
POOLING = [
    FERGUS.row("pooling/stochastic", "stochastic", (0.33, 0.47), curve=True),
    FERGUS.row("pooling/max", "max", (0.04, 0.55), curve=True),
    FERGUS.row("pooling/average", "average", (0.57, 0.83), curve=True),
]
REDUCED = FERGUS.reduced(
    {
        1000: (8.2, 3.8, 4.1),
        2000: (4.3, 2.5, 2.6),
        3000: (3.3, 1.9, 1.7),
        5000: (2.4, 1.3, 1.3),
        10000: (1.5, 0.95, 0.85),
        30000: (1.1, 0.65, 0.6),
    }
)

_BEST = modern.recipe(
    [modern.stage(64, pool=False), modern.stage(128), modern.stage(256)],
    classes=10,
    rate=0.07,
    distort=Distort(
        translate=0.08, rotate_degrees=15, scale=0.15, shear_degrees=10, elastic_alpha=36
    ),
    epochs=12,
    batch_size=500,
)
RECORD = Row(
    "records/best",
    None,
    [_BEST.replace(preprocess=column.preprocess[:-1]) for column in _COLUMNS.values()],
)

OTHER_NETS = [*lenet.MNIST, *big_mlp.MNIST, *dropout.MNIST, *dropconnect.MNIST, *maxout.MNIST]

EXPERIMENT = Experiment(
    "mnist",
    "MNIST",
    data="mnist",
    rows=[
        *DEPTH,
        *COLUMNS,
        *COMMITTEES,
        *DISTILLATION,
        *POOLING,
        *REDUCED,
        *OTHER_NETS,
        *autoencoders.MNIST,
        RECORD,
    ],
    headline="depth/*",
    others={
        "Simard et al. (2003)": 0.40,
        "the best before Cireşan's committee": 0.39,
        "the deepest net with a second guess": 0.05,
    },
    sample=Row(
        "sample/column",
        None,
        COLUMN.replace(epochs=20, batch_size=128),
        data="mnist_sample",
        curve=True,
        figures=_SHOWN,
    ),
)

if __name__ == "__main__":
    main(EXPERIMENT)
