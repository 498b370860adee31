"""Several models whose probabilities are averaged."""

import html
from collections.abc import Iterable
from typing import Self

from deepconv.data import Seen
from deepconv.model import checks
from deepconv.model.model import Predictor
from deepconv.table import Table


class Committee(Predictor):
    """An ensemble: the mean of its members' probabilities (Cireşan, Meier and Schmidhuber, 2012).

    Members may differ in seed, preprocessing and network, but take the same raw images and name
    the same classes. A committee among `members` counts as its members, so
    `Committee([committee, model])` grows one. `temperature` is applied to the mean; it is what
    `deepconv.calibrate` sets.
    """

    def __init__(self, members: Iterable[Predictor], *, temperature: float = 1.0) -> None:
        self.temperature = checks.checked_temperature(temperature)
        self.members = tuple(model for member in members for model in member.members)
        if not self.members:
            raise ValueError("a committee needs at least one member")
        first = self.members[0]
        for name in ("classes", "input_shape", "peak", "pixel_type"):
            for number, member in enumerate(self.members):
                if getattr(member, name) != getattr(first, name):
                    raise ValueError(
                        f"member {number} has {name} {getattr(member, name)}, but member 0 has"
                        f" {getattr(first, name)}; train all members on the same data"
                    )
            setattr(self, name, getattr(first, name))
        if len({type(member.task) for member in self.members}) > 1:
            raise ValueError("the members were trained for different tasks; keep those of one")
        self.task, self.reading = first.task, first.reading
        self.seen = Seen.joined(member.seen for member in self.members)
        licences = {member.licence for member in self.members if member.licence}
        self.licence = " AND ".join(sorted(licences)) or None
        palettes = [member.reading.get("palette", {}) for member in self.members]
        for name in self.classes:
            if len(colours := {palette[name] for palette in palettes if name in palette}) > 1:
                raise ValueError(
                    f"the members' class {name!r} has the colours {sorted(colours)}; train all"
                    " members on the same data, or read other masks with like=model"
                )

    def with_temperature(self, temperature: float) -> Self:
        return type(self)(self.members, temperature=temperature)

    def __len__(self) -> int:
        return len(self.members)

    def __repr__(self) -> str:
        return f"Committee({len(self)} members, {len(self.classes):,} classes)"

    def _repr_html_(self) -> str:
        rows = [
            (str(number), repr(member), ", ".join(map(repr, member.preprocess)))
            for number, member in enumerate(self.members)
        ]
        table = Table(("Member", "Model", "Preprocessing"), rows)
        return f"<code>{html.escape(repr(self))}</code>{table._repr_html_()}"
