"""ISBI 2012: tracing the membranes of neurons in electron micrographs. Errors are of pixels."""

import dataclasses
from typing import Any

import deepconv as dc
from deepconv.image import Distort
from deepconv.training.presets.pixels import SEGMENTER
from experiments.harness import Experiment, Row, main

_UPRIGHT = Distort(flip=True, contrast=0.1, brightness=0.05)
OURS = dc.Recipe(
    dc.nets.parse(f"1x{SEGMENTER}-2N"),
    task=dc.tasks.Segment(balance=0.5),
    distort=dataclasses.replace(_UPRIGHT, scale=0.15, rotate_degrees=10, quarter_turns=True),
    optimizer=dc.Muon(0.02, others=dc.Adam(0.005)),
    epochs=28,
    batch_size=4,
)
WIDER = (
    "1x95x95-STD-32C4-MP2-BN-RELU-48C3-MP2-BN-RELU-64C3-BN-RELU-64C3-MP2-BN-RELU-64C3-BN-RELU"
    "-R(64C1-BN-RELU)-64C3-BN-RELU-64C3-BN-RELU-96N-BN-RELU-2N"
)
# The largest net of Cireşan, Giusti, Gambardella and Schmidhuber (2012), trained our way.
NET_95 = "1x95x95-STD-48C4-MP2-48C5-MP2-48C4-MP2-48C4-MP2-200N-2N"
_SECOND_LOOK = (
    "`nets/ours` had scored 7.74 on these slices before the upright epochs and the wider net were"
    " added."
)


def _row(name: str, turned: dc.Recipe, *, nets: int = 1, **more: Any) -> Row:
    """Trains on turned tiles, and then briefly on upright ones.

    This set's labels lie about half a pixel above its membranes, which turned tiles cannot teach.
    """
    gentle = dc.Muon(0.002, others=dc.Adam(0.001))
    upright = turned.replace(distort=_UPRIGHT, optimizer=gentle, epochs=4)
    return Row(name, None, [upright] * nets, pretrain=turned, second_look=_SECOND_LOOK, **more)


EXPERIMENT = Experiment(
    "membranes",
    "Membranes",
    data="isbi2012",
    rows=[
        _row("nets/ours", OURS, figures=("overlays",)),
        _row("nets/wider", OURS.replace(net=WIDER, epochs=50)),
        _row("nets/95", OURS.replace(net=NET_95, optimizer=dc.Muon(), epochs=30)),
        _row("committee/4", OURS, nets=4),
    ],
    headline="nets/ours",
    others={
        "Cireşan et al. (2012), four nets, on the contest's own test stack, as one minus the best"
        " F-score": 6.0
    },
    label="ISBI 2012 (the last 6 training slices held out; not the contest's test set)",
)

if __name__ == "__main__":
    main(EXPERIMENT)
