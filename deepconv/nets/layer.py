"""What every layer is: a frozen value with a spelling, a shape rule and a function."""

import dataclasses
import functools
import re
import string
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np

from deepconv import settings

if TYPE_CHECKING:
    from deepconv.nets.scope import Scope

Shape = tuple[int, ...]
"""The shape of one example: (height, width, channels), or (units,) after a dense layer."""

_NUMBER = r"\d+(?:\.\d+)?"


@dataclasses.dataclass(frozen=True)
class Layer(settings.Registered):
    """Base class of layers. Defining a subclass with a `spelling` adds it to the notation.

    Attributes:
        spelling: The layer in the notation, with fields in braces: "MP{window}".
        yields_spelling: Whether a layer of your own may take this built-in layer's spelling.
        options: The letter of each optional field: {"s": "stride"} reads and writes "s2".
        may_be_zero: The numeric fields that need not be positive.
        name: What the layer's variables are filed under, followed by a count.
        wants_activation: Whether it has a kernel of weights, as a convolution does. Scaled tanh
            then follows it, unless the notation names an activation.
        is_activation: Whether the layer takes the place of that tanh.
        fit_examples: How many training examples the layer needs when it is initialised.
        samples_at_test: Whether the layer is random at test time too.
        fusible: Whether it only hands its input to operations that can be fused, and so need not be
            given the array itself. It is not inherited; leave it unset in a layer of your own.
    """

    spelling: ClassVar[str] = ""
    yields_spelling: ClassVar[bool] = False
    options: ClassVar[dict[str, str]] = {}
    may_be_zero: ClassVar[tuple[str, ...]] = ()
    name: ClassVar[str] = "layer"
    wants_activation: ClassVar[bool] = False
    is_activation: ClassVar[bool] = False
    fit_examples: ClassVar[int] = 1
    samples_at_test: ClassVar[bool] = False
    fusible: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        other = spelled().get(_form(cls)) if vars(cls).get("spelling") else None
        reserved = other and settings.is_built_in(other) and not other.yields_spelling
        if other and reserved and other.__module__ != cls.__module__:
            raise ValueError(
                f"{cls.__name__}'s spelling {cls.spelling!r} reads as {other.__name__};"
                " choose other letters"
            )
        super().__init_subclass__()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int | float):
                continue
            if value < 0 or (value == 0 and field.name not in self.may_be_zero):
                raise ValueError(f"{self}: {field.name} must be positive, got {value}")
            if field.type in (int, int | None) and not isinstance(value, int):
                raise ValueError(f"{self}: {field.name} must be a whole number, got {value}")

    def __call__(self, x: jax.Array, scope: "Scope") -> jax.Array:
        """Applies the layer to a batch: (batch, height, width, channels), or (batch, units)."""
        raise NotImplementedError

    def output_shape(self, shape: Shape) -> Shape:
        """The shape that the layer makes of `shape`; a ValueError says why it does not fit."""
        return shape

    def parameter_count(self, shape: Shape) -> int:
        """The number of trainable parameters for inputs of `shape`."""
        return 0

    def multiplications(self, shape: Shape) -> int:
        """The multiplications of the layer's plain definition, for one example."""
        return 0

    def nonnegative(self, input_nonnegative: bool) -> bool:
        """Whether no output can be negative. Stochastic pooling depends on it."""
        return False

    @property
    def inner(self) -> tuple["Layer", ...]:
        """The layers that this one holds."""
        return ()

    def map_inner(self, change: Callable[[Sequence["Layer"]], tuple["Layer", ...]]) -> "Layer":
        """This layer, with `change` applied to each run of layers that it holds."""
        return self

    def joined_at_test(self, following: "Layer") -> "Layer | None":
        """One layer for this and the next, if at test time they are more than one after another."""
        return None

    def __str__(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        values = {name: _spell(getattr(self, name)) for name in defaults}
        given = [
            letter + values[name]
            for letter, name in self.options.items()
            if getattr(self, name) != defaults[name]
        ]
        return self.spelling.format(**values) + "".join(given)

    @classmethod
    def read(cls, token: str) -> Self | None:
        """The layer that `token` spells, or None if it spells another kind."""
        match = _pattern(cls.spelling, "".join(cls.options)).fullmatch(token)
        if not match:
            return None
        fields = match.groupdict()
        for letter, number in re.findall(f"([a-z])({_NUMBER})", fields.pop("_options").lower()):
            if cls.options[letter] in fields:
                raise ValueError(f"{token} gives {cls.options[letter]} twice")
            fields[cls.options[letter]] = number
        if missing := fields.keys() - {field.name for field in dataclasses.fields(cls)}:
            raise TypeError(
                f"{cls.__name__} has no field {min(missing)!r}; annotate it in the class, and"
                " decorate the class with @dataclasses.dataclass(frozen=True)"
            )
        return cls(
            **{name: float(text) if "." in text else int(text) for name, text in fields.items()}
        )


def spelled() -> dict[str, type[Layer]]:
    """The layers of the notation. One that is defined again, as in a notebook, is the newer."""
    return {_form(kind): kind for kind in settings.subclasses(Layer) if vars(kind).get("spelling")}


def is_built_in(layer: Layer) -> bool:
    """Whether `layer` is of one of our own types. A rewrite knows nothing of a user's subclass."""
    return settings.is_built_in(type(layer))


def require_image(shape: Shape) -> tuple[int, int, int]:
    """Unpacks the shape of an image, for layers that cannot follow a dense one."""
    if len(shape) != 3:
        raise ValueError("it needs rows and columns, but follows a layer that gives a flat vector")
    return shape[0], shape[1], shape[2]


def spell_shape(shape: Shape) -> str:
    """A shape as the papers write it, channels first: 3x32x32."""
    return "x".join(map(str, (shape[-1], *shape[:-1])))


def _form(kind: type[Layer]) -> str:
    return re.sub(r"{.*?}", "{}", kind.spelling).upper()


def _spell(value: object) -> str:
    # No exponents: their minus sign would read as the end of the layer.
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else str(value)


@functools.cache
def _pattern(spelling: str, letters: str) -> re.Pattern[str]:
    head = "".join(
        re.escape(text) + (f"(?P<{field}>{_NUMBER})" if field else "")
        for text, field, _, _ in string.Formatter().parse(spelling)
    )
    options = f"(?:[{letters}]{_NUMBER})*" if letters else ""
    return re.compile(f"{head}(?P<_options>{options})", re.IGNORECASE)
