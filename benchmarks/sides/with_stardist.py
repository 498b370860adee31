"""StarDist, trained from nothing for a given time: `with_stardist.py IN.npz OUT.npz SECONDS`.

It needs TensorFlow and another version of Python, so it imports nothing of this project's.
"""

import sys
import time
from typing import Any

import numpy as np

_RATE = 0.001
_HELD_OUT = 7
"""Every so-many-th training image chooses the thresholds."""


def main(source: str, target: str, seconds: float) -> None:
    """Reads `images`, their `instances` and the `test` images. Writes `found` and `steps`."""
    import keras
    from csbdeep.utils import normalize
    from stardist.models import Config2D, StarDist2D

    keras.utils.set_random_seed(0)
    data = np.load(source)
    images, test = ([normalize(one, 1, 99.8) for one in data[name]] for name in ("images", "test"))
    pairs = [*zip(images, data["instances"], strict=True)]
    held = [*map(list, zip(*pairs[::_HELD_OUT], strict=True))]
    del pairs[::_HELD_OUT]
    # Small patches and a coarse grid give it more steps in the time.
    config = Config2D(n_channel_in=images[0].shape[2], grid=(2, 2), train_patch_size=(96, 96))
    model = StarDist2D(config, basedir=None)
    model.prepare_for_training(optimizer := keras.optimizers.Adam(_RATE))
    began = time.monotonic()

    def after_step(step: int, logs: Any) -> None:
        share = min((time.monotonic() - began) / seconds, 1)
        optimizer.learning_rate = _RATE * (1 + np.cos(np.pi * share)) / 2
        model.keras_model.stop_training = share == 1

    model.callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=after_step)]
    trained = map(list, zip(*pairs, strict=True))
    model.train(*trained, held, augmenter=_augmented, seed=0, epochs=1, steps_per_epoch=10**6)
    model.optimize_thresholds(*held)
    found = [model.predict_instances(one)[0] for one in test]
    np.savez(target, found=found, steps=int(optimizer.iterations))


def _augmented(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    turns, direction = np.random.randint(4), np.random.choice([-1, 1])
    image, mask = (np.rot90(each, turns)[::direction] for each in (image, mask))
    return image * np.random.uniform(0.7, 1.3) + np.random.uniform(-0.1, 0.1), mask


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
