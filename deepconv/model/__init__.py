"""Trained networks and committees: predict, evaluate, calibrate, compare, save and load."""

from deepconv.model.attribution import grad_cam, input_gradients, saliency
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
    "grad_cam",
    "input_gradients",
    "load",
    "saliency",
]
