"""Recipes, optimisers and the one training loop."""

from deepconv.training.callbacks import EarlyStopping, Epoch, TensorBoard
from deepconv.training.cross_validation import CrossValidation, cross_validate
from deepconv.training.distributed import cluster
from deepconv.training.fit import fit, fit_committee, fit_members
from deepconv.training.optim.optimizers import SGD, Adam, Muon, Optimizer, Ramp
from deepconv.training.optim.schedules import Cosine, Exponential, Linear, Schedule, Steps
from deepconv.training.presets.classification import default_recipe, hold_out
from deepconv.training.presets.pixels import pixel_recipe
from deepconv.training.recipe import Recipe
from deepconv.training.runs.member import Member

__all__ = [
    "SGD",
    "Adam",
    "Cosine",
    "CrossValidation",
    "EarlyStopping",
    "Epoch",
    "Exponential",
    "Linear",
    "Member",
    "Muon",
    "Optimizer",
    "Ramp",
    "Recipe",
    "Schedule",
    "Steps",
    "TensorBoard",
    "cluster",
    "cross_validate",
    "default_recipe",
    "fit",
    "fit_committee",
    "fit_members",
    "hold_out",
    "pixel_recipe",
]
