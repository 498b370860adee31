"""Recipes, optimisers and the one training loop."""

from deepconv.training import cluster
from deepconv.training.defaults import default_recipe, hold_out
from deepconv.training.fit import fit, fit_committee, fit_members
from deepconv.training.member import Member
from deepconv.training.optimizers import SGD, Adam, Muon, Optimizer, Ramp
from deepconv.training.pixel_recipes import pixel_recipe
from deepconv.training.recipe import Recipe
from deepconv.training.schedules import Exponential, Linear, Schedule, Steps

__all__ = [
    "SGD",
    "Adam",
    "Exponential",
    "Linear",
    "Member",
    "Muon",
    "Optimizer",
    "Ramp",
    "Recipe",
    "Schedule",
    "Steps",
    "cluster",
    "default_recipe",
    "fit",
    "fit_committee",
    "fit_members",
    "hold_out",
    "pixel_recipe",
]
