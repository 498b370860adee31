"""Small NORB: what translation and Mexican-hat maps are worth, committees, and our record."""

import deepconv as dc
from deepconv.image import Distort, GlobalContrastNorm, HatMaps, Resize
from experiments.harness import Experiment, Row, main
from experiments.papers import idsia, modern

PLAIN = dc.Recipe(
    dc.nets.parse("STD-300C6s2-MP2-500C4-MP4-500N-5N"),
    optimizer=dc.Muon(0.002, others=dc.Adam(0.0003)),
    task=dc.tasks.Classify(label_smoothing=0.2),
    epochs=4,
)
TRANSLATED = PLAIN.replace(distort=Distort(translate=0.05))
HAT = PLAIN.replace(preprocess=HatMaps(21))
BOTH = TRANSLATED.replace(preprocess=HAT.preprocess)

_PUBLISHED = (
    idsia.decay(20, 0.95),
    "the layer sizes are second-hand; the epochs and the hat's radii are ours",
)
PREPROCESSING = [
    idsia.row(
        f"preprocessing/{name}",
        error,
        recipe,
        *_PUBLISHED,
        published_spread=spread,
        figures=("confusion", "mistakes", "filters") * (recipe is BOTH),
    )
    for name, recipe, error, spread in [
        ("none", PLAIN, 7.86, 0.55),
        ("translated", TRANSLATED, 4.71, 0.57),
        ("hat", HAT, 3.94, 0.48),
        ("translated-hat", BOTH, 2.53, 0.40),
    ]
]
COMMITTEE = idsia.row(
    "committee/5",
    2.01,
    [BOTH] * 5,
    _PUBLISHED[0],
    "no recipe is published for the slide's 2.01, so this is five nets of the best row",
    figures=("committee", "confusion"),
)

_BEST = modern.recipe(
    [modern.stage(32), modern.stage(64), modern.stage(128)],
    classes=5,
    rate=0.07,
    preprocess=(Resize(48, 48), GlobalContrastNorm()),
    distort=Distort(crop=32, brightness=0.5, contrast=0.5),
    epochs=5,
    batch_size=250,
)
RECORD = Row(
    "records/best",
    None,
    [_BEST] * 4,
    second_look="an earlier recipe had scored 2.06 on it. This one was then the best of"
    " five on held-out training toys.",
)

EXPERIMENT = Experiment(
    "norb",
    "Small NORB",
    data="norb",
    rows=[*PREPROCESSING, COMMITTEE, RECORD],
    headline="preprocessing/*",
    others={"Behnke et al.": 2.87, "cars taken for trucks, of the slide's 2.51": 1.01},
)

if __name__ == "__main__":
    main(EXPERIMENT)
