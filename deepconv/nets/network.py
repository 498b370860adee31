"""A network as data: a tuple of layers that reads and prints the papers' notation."""

import dataclasses
import itertools
import math
import re

from deepconv.nets import sequence
from deepconv.nets.layer import Layer, Shape, is_built_in, spell_shape
from deepconv.nets.layers.pooling import TEST_POOLS, Pool
from deepconv.nets.layers.residual import Residual
from deepconv.table import Table

MAX_NOTATION_LENGTH = 10_000
MAX_NESTING = 8
MAX_PARAMETERS = 1_000_000_000
MAX_ACTIVATIONS = 250_000_000
"""The most values that one layer may give for one image."""


@dataclasses.dataclass(frozen=True, repr=False)
class Network:
    """A sequence of layers. Softmax follows the last.

    Attributes:
        layers: The layers, as written.
        input_shape: (height, width, maps) if the notation starts with it, as in `1x29x29-`.
    """

    layers: tuple[Layer, ...]
    input_shape: Shape | None = None

    def __post_init__(self) -> None:
        if not self.layers:
            raise ValueError("a network needs at least one layer, such as 10N")
        sequence.nonnegative(self.steps, True)
        if self.input_shape:
            self.stages()

    def __str__(self) -> str:
        prefix = f"{spell_shape(self.input_shape)}-" if self.input_shape else ""
        return prefix + sequence.spell(self.layers)

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"

    def _repr_html_(self) -> str:
        if self.input_shape:
            return self.table()._repr_html_()
        rows = [(str(layer), type(layer).__name__) for layer in self.steps]
        return Table(("Layer", "Kind"), rows)._repr_html_()

    @property
    def steps(self) -> tuple[Layer, ...]:
        """The layers, with every activation spelled out."""
        return sequence.with_activations(self.layers, ends_in_output=True)

    @property
    def samples_at_test(self) -> bool:
        """Whether prediction draws random numbers, and so needs a key."""
        return any(layer.samples_at_test for layer in sequence.every_layer(self.layers))

    @property
    def fit_examples(self) -> int:
        """How many training examples initialisation needs."""
        return max(layer.fit_examples for layer in sequence.every_layer(self.layers))

    def stages(self, shape: Shape | None = None) -> list[sequence.Stage]:
        """Each layer with its shapes, for inputs of `shape`: (height, width, maps).

        Raises:
            ValueError: Naming the first layer that does not fit, or that passes a limit.
        """
        shape = shape or self.input_shape
        if shape is None:
            raise ValueError("give shape=(height, width, maps), or start the net with it: 1x28x28-")
        if self.input_shape not in (None, tuple(shape)):
            raise ValueError(
                f"{self} does not fit its {spell_shape(shape)} input; start it with that size"
            )
        stages = list(sequence.stages(self.layers, tuple(shape)))
        parameters = 0
        for layer, before, after in stages:
            parameters += layer.parameter_count(before)
            if parameters > MAX_PARAMETERS or math.prod(after) > MAX_ACTIVATIONS:
                raise ValueError(
                    f"{layer} takes the network past the limit of {MAX_PARAMETERS:,} parameters or"
                    f" {MAX_ACTIVATIONS:,} values a layer; use fewer maps, or pool earlier"
                )
        return stages

    def output_shape(self, shape: Shape | None = None) -> Shape:
        """The shape of the last layer's output."""
        return self.stages(shape)[-1].output_shape

    def parameter_count(self, shape: Shape | None = None) -> int:
        """The number of trainable parameters."""
        return sum(layer.parameter_count(before) for layer, before, _ in self.stages(shape))

    def multiplications(self, shape: Shape | None = None) -> int:
        """The multiplications of one plain forward pass over one image."""
        return sum(layer.multiplications(before) for layer, before, _ in self.stages(shape))

    def table(self, shape: Shape | None = None) -> Table:
        """Each layer's output shape and parameters.

        Example:
            >>> print(parse("1x8x8-4C3-MP2-10N").table())
            | Layer | Output | Parameters |
            |-------|--------|------------|
            | input | 1x8x8  |            |
            | 4C3   | 4x6x6  | 40         |
            | MP2   | 4x3x3  |            |
            | 10N   | 10     | 370        |
            | total |        | 410        |
        """
        stages = self.stages(shape)
        rows = [("input", spell_shape(stages[0].input_shape), "")]
        for layer, before, after in stages:
            count = layer.parameter_count(before)
            rows.append((str(layer), spell_shape(after), f"{count:,}" if count else ""))
        rows.append(("total", "", f"{self.parameter_count(shape):,}"))
        return Table(("Layer", "Output", "Parameters"), rows)

    def with_pooling(self, kind: str) -> "Network":
        """The same network with other pools: "max", "average", "weighted" or "stochastic".

        "stochastic" draws at test time too. The two networks have the same variables. A layer
        of your own stays as it is, with all that it holds.
        """
        if kind not in TEST_POOLS:
            raise ValueError(f"pooling must be one of {', '.join(TEST_POOLS)}, got {kind!r}")

        def swap(layer: Layer) -> Layer:
            if not is_built_in(layer):
                return layer
            if isinstance(layer, Residual):
                return Residual(tuple(map(swap, layer.layers)))
            return (
                TEST_POOLS[kind](layer.window, layer.stride) if isinstance(layer, Pool) else layer
            )

        return dataclasses.replace(self, layers=tuple(map(swap, self.layers)))


def parse(notation: str) -> Network:
    """Reads a network in the papers' notation.

    Convolutions are valid, scaled tanh follows each hidden layer, and softmax ends the net.
    Anything else is spelled out.

    Example:
        >>> net = parse("1x29x29-20C4-MP2-40C5-MP3-150N-10N")
        >>> str(net), net.parameter_count()
        ('1x29x29-20C4-MP2-40C5-MP3-150N-10N', 76040)

    Raises:
        ValueError: Naming the layer that is unknown or does not fit.
    """
    depth = max(itertools.accumulate((c == "(") - (c == ")") for c in notation), default=0)
    if len(notation) > MAX_NOTATION_LENGTH or depth > MAX_NESTING:
        raise ValueError(
            f"a network may have {MAX_NOTATION_LENGTH:,} characters and {MAX_NESTING} levels of"
            f" brackets, got {len(notation):,} and {depth}"
        )
    tokens = sequence.split_tokens(notation)
    input_shape = None
    if match := re.fullmatch(r"(\d+)[x\u00d7](\d+)[x\u00d7](\d+)", tokens[0], re.IGNORECASE):
        maps, height, width = map(int, match.groups())
        input_shape, tokens = (height, width, maps), tokens[1:]
    return Network(tuple(map(sequence.read_layer, tokens)), input_shape)
