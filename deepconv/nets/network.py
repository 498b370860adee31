"""A network as data: a tuple of layers that reads and prints the papers' notation."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp

from deepconv.image.checks import check_batch
from deepconv.nets import runner, sequence
from deepconv.nets.layer import Layer, Shape, spell_shape
from deepconv.nets.layers.normalization import LayerNorm
from deepconv.nets.layers.pooling import TEST_POOLS, PaddedPool
from deepconv.nets.net import Cut, Linen, Mode, Net, Variables
from deepconv.table import Table

MAX_NOTATION_LENGTH = 10_000
MAX_NESTING = 8
MAX_PARAMETERS = 1_000_000_000
MAX_ACTIVATIONS = 250_000_000
"""The most values that one layer may give for one image."""


@dataclasses.dataclass(frozen=True, repr=False)
class Network(Net):
    """A sequence of layers. Softmax follows the last.

    Attributes:
        layers: The layers, as written.
        input_shape: (height, width, channels) if the notation starts with it, as in `1x29x29-`.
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

    def every_layer(self) -> Iterator[Layer]:
        return sequence.every_layer(self.layers)

    def map_layers(self, change: Callable[[Layer, Shape], Layer], shape: Shape = ()) -> Self:
        return dataclasses.replace(self, layers=sequence.map_layers(self.layers, change, shape))

    def require_layers(self, purpose: str) -> Self:
        return self

    def stored(self) -> dict[str, str]:
        return {"net": str(self)}

    def part(self, start: int = 0, stop: int | None = None) -> "Part":
        """The net of `steps[start:stop]` alone, which reads the same variables."""
        return Part(runner.with_names(self.steps, ends_in_output=True)[start:stop])

    def last_steps(self, shape: Shape | None = None) -> dict[tuple[int, int], int]:
        """For each (height, width) of the activations, in order, the last of `steps` to give it.

        These are the ends of a ResNet's or a ConvNeXt's stages. An `LN` ends none: it belongs to
        the downsampling after it. `part(0, index + 1)` computes the net up to step `index`.

        Example:
            >>> parse("4C3p1-RELU-MP2-R(4C3p1)-LN-8C2s2-LINEAR-GAP-2N").last_steps((8, 8, 3))
            {(8, 8): 1, (4, 4): 3, (2, 2): 6}
        """
        stages = sequence.stages(self.steps, self.stages(shape)[0].input_shape)
        return {
            (after[0], after[1]): index
            for index, (layer, _, after) in enumerate(stages)
            if len(after) == 3 and not isinstance(layer, LayerNorm)
        }

    def layer_shapes(self, shape: Shape) -> Iterator[tuple[int, Shape]]:
        return enumerate(stage.output_shape for stage in sequence.stages(self.steps, shape))

    def cut(self, layer: Any, variables: Variables, images: jax.Array, key: Any, mode: Mode) -> Cut:
        steps = self.steps
        if layer not in range(-len(steps), len(steps)):
            listing = ", ".join(f"{index}: {step}" for index, step in enumerate(steps))
            raise ValueError(f"layer must be an index into net.steps ({listing}), got {layer!r}")
        stop = int(layer) % len(steps) + 1
        output, _ = self.part(0, stop).forward(variables, images, key, mode)
        return output, lambda x: self.part(stop).forward(variables, x, key, mode)[0]

    def last_input(
        self, variables: Variables, images: jax.Array, key: Any, mode: Mode
    ) -> jax.Array:
        # A scaling or an activation at the very end belongs to the layer before it.
        stages = enumerate(sequence.stages(self.steps, images.shape[1:]))
        own = [at for at, (layer, was, now) in stages if was != now or layer.wants_activation]
        return self.part(0, max(own, default=-1)).forward(variables, images, key, mode)[0]

    def as_linen(self, mode: Mode) -> Linen:
        scope, run = self.part().as_linen(mode)

        def logits(scope: Any, images: jax.Array) -> jax.Array:
            check_batch(images)
            self.stages(images.shape[1:])
            return run(scope, images).astype(jnp.float32)

        return scope, logits

    def stages(self, shape: Shape | None = None) -> list[sequence.Stage]:
        """Each layer with its shapes, for inputs of `shape`: (height, width, channels).

        Raises:
            ValueError: Naming the first layer that does not fit, or that passes a limit.
        """
        shape = shape or self.input_shape
        if shape is None:
            raise ValueError(
                "give shape=(height, width, channels), or start the net with it: 1x28x28-"
            )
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
                    f" {MAX_ACTIVATIONS:,} values a layer; use fewer channels, or pool earlier"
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

        "stochastic" samples at test time too. The two networks have the same variables. A layer
        of your own stays as it is, with all that it holds.
        """
        if kind not in TEST_POOLS:
            raise ValueError(f"pooling must be one of {', '.join(TEST_POOLS)}, got {kind!r}")

        def swap(layer: Layer, _: Shape) -> Layer:
            if isinstance(layer, PaddedPool):
                return TEST_POOLS[kind](layer.window, layer.stride, padding=layer.padding)
            return layer

        return self.map_layers(swap)


@dataclasses.dataclass(frozen=True)
class Part(Net):
    """Some consecutive steps of a network, from the activations before them to those after."""

    named_steps: tuple[runner.Named, ...]

    def every_layer(self) -> Iterator[Layer]:
        return sequence.every_layer([layer for _, layer in self.named_steps])

    def as_linen(self, mode: Mode) -> Linen:
        from deepconv.nets.scope import Scope  # Flax is slow to import

        run = functools.partial(runner.run, self.named_steps)
        scope = Scope(mode.train, mode.initializer, mode.weights, mode.axis_name)
        return scope, lambda scope, x: scope(run, x.astype(mode.dtype))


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
        channels, height, width = map(int, match.groups())
        input_shape, tokens = (height, width, channels), tokens[1:]
    return Network(tuple(map(sequence.read_layer, tokens)), input_shape)
