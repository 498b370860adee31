"""Finding nuclei. The error is one minus F1, and a hit is a peak inside an unmatched nucleus."""

import deepconv as dc
from deepconv.image import Distort
from deepconv.training.presets.pixels import DETECTOR
from experiments.harness import Experiment, Row, main

OURS = dc.Recipe(
    dc.nets.parse(f"1x{DETECTOR}-2N"),
    task=dc.tasks.Detect(symmetric=True),
    distort=Distort(scale=0.2, flip=True, quarter_turns=True, contrast=0.5, brightness=0.02),
    optimizer=dc.Muon(0.02, others=dc.Adam(0.005)),
    epochs=36,
    batch_size=4,
)
# The second net of Cireşan, Giusti, Gambardella and Schmidhuber (2013), for mitoses in colour.
NET_101 = "1x101x101-STD-16C4-MP2-16C4-MP2-16C4-MP2-16C3-MP2-100N-2N"

EXPERIMENT = Experiment(
    "cells",
    "Nuclei",
    data="nuclei",
    rows=[
        Row("nets/ours", None, OURS, figures=("overlays",)),
        Row("nets/101", None, OURS.replace(net=NET_101, optimizer=dc.Muon(), epochs=30)),
    ],
    headline="nets/ours",
    label="2018 Data Science Bowl (part: 90 + 30 images)",
)

if __name__ == "__main__":
    main(EXPERIMENT)
