"""Trained networks and committees: predict, evaluate, compare, save and load."""

from deepconv.model.committee import Committee
from deepconv.model.comparison import Comparison, compare
from deepconv.model.evaluation import Evaluation, evaluate
from deepconv.model.model import Model
from deepconv.model.predictor import Predictor
from deepconv.model.storage import load

__all__ = [
    "Committee",
    "Comparison",
    "Evaluation",
    "Model",
    "Predictor",
    "compare",
    "evaluate",
    "load",
]
