"""From raw images to probabilities: the function, and its compiled forms."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import image, nets, ops
from deepconv.backend.dispatch import synchronous_if_small
from deepconv.backend.hoisting import hoist
from deepconv.backend.lowering import shapes_of

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Inference:
    """What a model computes, apart from its variables. Equal ones share their compiled programs."""

    net: nets.Net = dataclasses.field(hash=False)  # a module that holds a list has no hash
    preprocess: tuple[image.Step, ...] = ()
    views: image.Views = image.Views()  # noqa: RUF009
    peak: int = 255
    draws: int = 1

    def __call__(
        self, variables: nets.Variables, raw: jax.Array, key: jax.Array | None, dtype: Any
    ) -> jax.Array:
        """One batch's probabilities."""
        return self.average(functools.partial(self.one_pass, dtype, variables), raw, key)

    def inputs(self, raw: jax.Array) -> jax.Array:
        """What the net sees: (views, count, height, width, channels)."""
        return self.views(image.preprocess(self.preprocess, image.to_float(raw, self.peak)))

    def one_pass(
        self, dtype: Any, variables: nets.Variables, view: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        logits, _ = nets.forward(self.net, variables, view, train=False, key=key, dtype=dtype)
        return jax.nn.softmax(logits)

    def average(
        self, one_pass: Callable[..., jax.Array], raw: jax.Array, key: jax.Array | None
    ) -> jax.Array:
        """The mean of `one_pass(view, key)` over the views and the draws."""
        seen = self.inputs(raw)

        def numbered(number: jax.Array | int) -> jax.Array:
            return one_pass(seen[number % len(seen)], _folded(key, number))

        passes = len(seen) * self.draws
        return numbered(0) if passes == 1 else jax.lax.map(numbered, jnp.arange(passes)).mean(0)


class Request(NamedTuple):
    """All that decides a compiled program, apart from the shapes of the variables.

    Attributes:
        stack: The shape of the raw images: (batches, count, height, width, channels).
        key_type: That of the key, if prediction draws.
        dtype: The type of the activations.
    """

    inference: Inference
    stack: nets.Shape
    pixel_type: str
    key_type: Any
    dtype: Any


class Prepared:
    """A model's variables, prepared for the last few programs that it ran."""

    _MOST_SPARE_BYTES = 1 << 27

    def __init__(self) -> None:
        self._leaves: list[Any] = []
        self._on_device: Any = None
        self._calls: dict[Any, tuple[Callable[..., jax.Array], int]] = {}

    def call(self, request: Request, variables: nets.Variables) -> Callable[..., jax.Array]:
        """The function `(stack, key, span)` to the probabilities of all the stack's images.

        `span` is the first batch's number, which it folds into the key, and how many batches to
        compute. A stack of one batch with no key needs none.
        """
        leaves, structure = jax.tree.flatten(variables)
        if len(leaves) != len(self._leaves) or any(map(operator.is_not, leaves, self._leaves)):
            for leaf in leaves:
                if isinstance(leaf, np.ndarray):
                    leaf.flags.writeable = False  # an edit in place would go unnoticed
            self._leaves, self._on_device, self._calls = leaves, jax.device_put(variables), {}
        kind = request, _trace_token()
        found = self._calls.get(kind)
        if found is None:
            prepare, run = _program(kind, structure, shapes_of(leaves))
            prepared = prepare(self._on_device)
            found = functools.partial(run, prepared), sum(array.nbytes for array in prepared)
            others = [*self._calls.items()]
            while sum(size for _, (_, size) in others) > self._MOST_SPARE_BYTES:
                del others[0]
            self._calls = dict([*others, (kind, found)])
        return found[0]


@jax.tree_util.register_static
class _Token:
    pass


@jax.jit
def _trace_token() -> _Token:
    """The same object for as long as JAX would reuse a trace: until a context or a setting differs,
    or its caches are cleared."""
    return _Token()


@functools.lru_cache(maxsize=64)
def _program(kind: tuple[Request, _Token], structure: Any, leaves: tuple[Any, ...]) -> Any:
    inference, stack, pixel_type, key_type, dtype = kind[0]
    seen = jax.eval_shape(inference.inputs, jax.ShapeDtypeStruct(stack[1:], pixel_type))
    prepare, one_pass = hoist(
        functools.partial(inference.one_pass, dtype),
        structure.unflatten(leaves),
        jax.ShapeDtypeStruct(seen.shape[1:], seen.dtype),
        key_type and jax.ShapeDtypeStruct((), key_type),
    )

    def run(prepared: Any, batches: jax.Array, key: jax.Array | None, span: Any) -> jax.Array:
        @jax.jit  # so that finding the result's shape does not trace the net again
        def one(number: jax.Array) -> jax.Array:
            own = None if key is None else jax.random.fold_in(key, span[0] + number)
            return inference.average(functools.partial(one_pass, prepared), batches[number], own)

        zero = jnp.int32(0)
        if len(batches) == 1:
            return synchronous_if_small(one(zero), batches)
        rows = jnp.zeros((len(batches), *(like := one.eval_shape(zero)).shape), like.dtype)
        rows = jax.lax.fori_loop(zero, span[1], lambda at, rows: rows.at[at].set(one(at)), rows)
        return jax.lax.collapse(rows, 0, 2)

    return prepare, jax.jit(run, compiler_options=ops.compiler_options())


def _folded(key: jax.Array | None, number: jax.Array | int) -> jax.Array | None:
    return None if key is None else jax.random.fold_in(key, number)


def one_ahead(calls: Iterable[T]) -> Iterator[T]:
    """Starts each call before the one before it is read, so that the device is never idle."""
    waiting: list[T] = []
    for call in calls:
        yield from waiting
        waiting = [call]
    yield from waiting
