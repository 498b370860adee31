"""What a network is trained for: its targets, its loss, its predictions and their score."""

from deepconv.tasks.classify import Classify
from deepconv.tasks.detect import Detect
from deepconv.tasks.instances import Instances
from deepconv.tasks.matching import Detection
from deepconv.tasks.outlines import Objects
from deepconv.tasks.peaks import Peaks, find_peaks
from deepconv.tasks.reconstruct import Reconstruct
from deepconv.tasks.result import Result, Scores
from deepconv.tasks.segment import Segment, Segmentation, rand_error
from deepconv.tasks.task import Task
from deepconv.tasks.tiles import PixelTask

__all__ = [
    "Classify",
    "Detect",
    "Detection",
    "Instances",
    "Objects",
    "Peaks",
    "PixelTask",
    "Reconstruct",
    "Result",
    "Scores",
    "Segment",
    "Segmentation",
    "Task",
    "find_peaks",
    "rand_error",
]
