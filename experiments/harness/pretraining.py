"""Rows whose nets start from others, such as auto-encoders."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from deepconv import Recipe, settings
from deepconv.data import Dataset
from deepconv.training import Member, fit_members


@dataclasses.dataclass(frozen=True)
class Pretraining:
    """The first training of a row's nets, which rows with other numbers of labels share."""

    recipe: Recipe
    images: Dataset
    folder: Path

    def identity(self, key: jax.Array) -> dict[str, Any]:
        """What makes the first training of the net with `key` the same."""
        return Member(key, self.recipe).identity(self.images)

    def started(self, members: Sequence[Member], **options: Any) -> list[Member]:
        """`members`, each starting from a net trained with its key by `fit_members`."""
        stacks = [
            Member(
                member.key, self.recipe, self.folder / settings.digest(self.identity(member.key))
            )
            for member in members
        ]
        pairs = zip(members, fit_members(stacks, self.images, **options), strict=True)
        return [dataclasses.replace(member, start=model) for member, model in pairs]
