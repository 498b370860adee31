"""Trained networks and committees: predict, evaluate, calibrate, compare, save and load."""

from deepconv.model.calibration import calibrate
from deepconv.model.committee import Committee
from deepconv.model.comparison import Comparison, compare
from deepconv.model.evaluation import evaluate
from deepconv.model.loading import load
from deepconv.model.model import Model, Predictor
from deepconv.tasks.evaluation import Evaluation

__all__ = [
    "Committee",
    "Comparison",
    "Evaluation",
    "Model",
    "Predictor",
    "calibrate",
    "compare",
    "evaluate",
    "load",
]
