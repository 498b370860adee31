"""How dim a model's training images may have been, where that was not recorded."""

import numpy as np

from deepconv import nets
from deepconv.model import weights
from deepconv.model.inference import Inference


def assumed_dimmest(model: Inference, variables: nets.Variables) -> float:
    """A quarter of the range, unless a first `STD` layer shows dimmer or brighter images."""
    share, state = 0.25, weights.named(variables)
    first = model.net.steps[0] if isinstance(model.net, nets.Network) and model.net.steps else None
    if type(first) is nets.Standardize and not model.preprocess:
        mean, factor = (np.asarray(state[f"state/standardize0/{n}"]) for n in ("mean", "factor"))
        # A factor of 1 stands for a constant channel.
        bright = mean + 2 * np.where(factor == 1, 0, 1 / factor)
        # After images that reach the upper half, files of 14 bits are too dim as well.
        share = 0.5 if bright.max() > 0.5 else float(bright.max()) / 2
    return max(1.0, share * model.peak)
