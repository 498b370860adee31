"""The recipe that goes on from a pretrained net."""

from typing import Any

import numpy as np

from deepconv.model import Model
from deepconv.training.optim.optimizers import Adam
from deepconv.training.optim.schedules import Cosine
from deepconv.training.pretrained import backbone

_MULTIPLICATIONS = 8e12
"""Those of all the forward passes: a few minutes of training on two cores."""
_MOST_EPOCHS = 10
_MOST_OVERRUN = 3
_FEW_IMAGES = 800
_SHARE_FOR_FEW = 0.25
"""A last layer on few images takes a minute or two, and a trial must not multiply that."""


def settings(start: Model, count: int) -> dict[str, Any]:
    """The fields of a `Recipe` that fine-tunes `start` on `count` images."""
    is_fitted = backbone.is_adapted(start.net)  # else the last layer starts from nothing
    return {
        "optimizer": Adam(
            1e-4, schedule=Cosine(warmup=0.1), output_rate_factor=1 if is_fitted else 10
        ),
        "epochs": _epochs(start, count),
        "batch_size": 16,
        "frozen": backbone.to_freeze(start) if is_fitted else (),
    }


def is_affordable(start: Model, count: int) -> bool:
    """Whether fine-tuning on `count` images is short enough to try unasked."""
    share = _SHARE_FOR_FEW if count <= _FEW_IMAGES else _MOST_OVERRUN
    return _epochs(start, count) <= share * _epochs_in_time(start, count)


def _epochs(start: Model, count: int) -> int:
    return int(np.clip(round(_epochs_in_time(start, count)), 1, _MOST_EPOCHS))


def _epochs_in_time(start: Model, count: int) -> float:
    """Work is counted, not timed, so that every machine trains the same model."""
    net = start.net.require_layers("be fine-tuned")
    return _MULTIPLICATIONS / (count * net.multiplications(start.net_input_shape))
