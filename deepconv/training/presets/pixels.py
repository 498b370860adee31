"""The default recipes for segmentation and detection."""

from deepconv import nets, tasks
from deepconv.data import Dataset
from deepconv.image import Distort
from deepconv.training.optim.optimizers import Adam, Muon
from deepconv.training.recipe import Recipe

_FIRST_LAYERS = "STD-32C4-MP2-BN-RELU-48C3-MP2-BN-RELU-64C3-BN-RELU-64C3-MP2-BN-RELU"
SEGMENTER = f"63x63-{_FIRST_LAYERS}-64C3-BN-RELU-96N-BN-RELU"
DETECTOR = f"47x47-{_FIRST_LAYERS}-96N-BN-RELU"
_PIXELS_SEEN = 100_000_000
_MOST_EPOCHS = 300


def pixel_recipe(task: tasks.PixelTask, data: Dataset) -> Recipe:
    """A recipe that trains in a minute or two on a laptop.

    Args:
        task: `Segment()` or `Detect()`. Make it `symmetric` where up, down, left and right mean
            nothing, as under a microscope: tiles are then flipped and turned in training too.
        data: The training images.
    """
    layers = {"detect": DETECTOR}.get(task.kind, SEGMENTER)
    pixels = max(1, int((data.labels >= 0).sum()))
    return Recipe(
        nets.parse(f"{data.image_shape[2]}x{layers}-{len(data.classes)}N"),
        task=task,
        distort=Distort(
            scale=0.15,
            rotate_degrees=10,
            flip=task.symmetric,
            quarter_turns=task.symmetric,
            contrast=0.1,
            brightness=0.05,
        ),
        optimizer=Muon(0.02, others=Adam(0.005)),
        epochs=min(_MOST_EPOCHS, max(3, round(_PIXELS_SEEN / pixels))),
        batch_size=4,
    )
