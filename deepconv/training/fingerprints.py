"""Short hashes of the trained models that a run depends on, wherever they are stored."""

import hashlib

from deepconv import settings
from deepconv.model import Model, Predictor, weights


def of_weights(model: Model) -> str:
    """A hash of all that a run takes from the model that it starts from."""
    hasher = hashlib.sha256(ascii(model.classes).encode())
    for array in weights.named_arrays(model.variables).values():
        hasher.update(array.tobytes())
    return hasher.hexdigest()[:12]


def of_predictions(model: Predictor) -> str:
    """A hash of all that decides the targets that a teacher gives."""
    members = [
        [of_weights(m), str(m.net), m.peak, m.preprocess, m.views.crop, m.task, m.temperature]
        for m in model.members
    ]
    return settings.digest(settings.describe([members, model.temperature]))
