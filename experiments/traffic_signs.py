"""German traffic signs: five kinds of preprocessing, the committee that won, and our record."""

import deepconv as dc
from deepconv.image import Clahe, Conorm, Distort, Histeq, Imadjust
from experiments.harness import Experiment, Row, main
from experiments.papers import idsia, modern

COLUMN = dc.Recipe(
    dc.nets.parse("STD-100C7-MP2-150C4-MP2-250C4-MP2-300N-43N"),
    distort=Distort(translate=0.1, scale=0.1, rotate_degrees=5),
    task=dc.tasks.Classify(label_smoothing=0.1),
    epochs=10,
)

# Each view, with the mean error of the paper's five nets and its spread.
_VIEWS = {
    "original": ((), 1.53, 0.18),
    "imadjust": ((Imadjust(),), 1.38, 0.15),
    "histeq": ((Histeq(),), 1.52, 0.22),
    "clahe": ((Clahe(),), 1.50, 0.04),
    "conorm": ((Conorm(),), 1.46, 0.14),
}
_PUBLISHED = (
    idsia.decay(30, 0.95),
    "the paper gives no rate (that of its sister papers here) and no sigmas for conorm; rotation is"
    " its 5 degrees, where the slide says 10",
)
SINGLE = [
    idsia.row(
        f"single/{name}",
        error,
        COLUMN.replace(preprocess=steps),
        *_PUBLISHED,
        published_spread=spread,
        figures=() if steps else ("filters", "distortions"),
    )
    for name, (steps, error, spread) in _VIEWS.items()
]

_FIVE = [COLUMN.replace(preprocess=steps) for steps, _, _ in _VIEWS.values()]
COMMITTEES = [
    idsia.row(
        "committee/5", None, _FIVE, *_PUBLISHED, figures=("preprocessed", "committee", "rejection")
    ),
    idsia.row(
        "committee/25", 0.54, _FIVE * 5, *_PUBLISHED, figures=("committee", "rejection", "mistakes")
    ),
]

_BEST = modern.recipe(
    [modern.stage(64), modern.stage(128), modern.stage(256)],
    classes=43,
    rate=0.07,
    distort=Distort(
        translate=0.1, scale=0.15, rotate_degrees=12, shear_degrees=10, contrast=0.4, cutout=12
    ),
    epochs=12,
    batch_size=250,
)
RECORD = Row("records/best", None, [_BEST.replace(preprocess=c.preprocess) for c in _FIVE])

EXPERIMENT = Experiment(
    "traffic_signs",
    "Traffic signs",
    data="gtsrb",
    rows=[*SINGLE, *COMMITTEES, RECORD],
    headline="single/*,committee/5",
    others={
        "humans": 1.16,
        "the contest's runner-up": 1.69,
        "the first phase's winner, on its split": 1.02,
    },
)

if __name__ == "__main__":
    main(EXPERIMENT)
