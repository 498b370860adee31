"""Compiles an `Inference` with its variables, and runs it on any number of images."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import code_state, nets, ops, settings
from deepconv.backend.dispatch import synchronous_if_small
from deepconv.backend.hoisting import hoist
from deepconv.backend.lowering import shapes_of
from deepconv.model.inference import Inference

# The most pixels and images in a batch, and the batches in a call. A CPU is fastest while
# activations stay in its cache, and pays for fresh pages of working memory in every call.
_LIMITS = {"cpu": (2**20, 64, 32), "accelerator": (2**22, 2048, 1)}
_MOST_SPARE_BYTES = 1 << 27
_ALIGNMENT = 64


class _Request(NamedTuple):
    """All that decides a compiled program, apart from the shapes of the variables.

    Attributes:
        stack: The shape of the raw images: (batches, count, height, width, channels).
        key_type: That of the key, if prediction samples.
        dtype: The type of the activations.
        code: The code that was traced, so that no program outlives an edit.
        context: JAX's settings when it was.
    """

    inference: Inference
    stack: nets.Shape
    key_type: Any
    dtype: Any
    code: Hashable
    context: "_Token"


class Compiled:
    """One model's function and variables, prepared for the last few programs that it ran."""

    def __init__(self, inference: Inference, variables: nets.Variables) -> None:
        self.inference, self.variables = inference, variables
        self.samples = inference.net.samples_at_test
        self._leaves: list[Any] = []
        self._on_device: Any = None
        self._calls: dict[_Request, tuple[Callable[..., jax.Array], int]] = {}
        self._parts = [*inference.net.code(), *inference.preprocess, inference.task]
        self._own_parts = [part for part in self._parts if not settings.is_built_in(type(part))]
        self._own_code: Hashable = None
        self._code: Hashable = None

    def __reduce__(self) -> tuple[type, tuple[Inference, nets.Variables]]:
        """A copy starts without programs, which cannot be pickled."""
        return type(self), (self.inference, self.variables)

    def function(
        self, stack: nets.Shape, key: jax.Array | None, dtype: Any, other: Inference | None = None
    ) -> Callable[..., jax.Array]:
        """The function `(stack, key, span)` to the predictions for all the stack's images.

        `span` is the first batch's number, which it folds into the key, and how many batches to
        compute. A stack of one batch with no key needs none. An `other` inference must read the
        same variables.
        """
        leaves, structure = jax.tree.flatten(self.variables)
        if len(leaves) != len(self._leaves) or any(
            map(operator.is_not, leaves, self._leaves, strict=True)
        ):
            for leaf in leaves:
                if isinstance(leaf, np.ndarray):
                    leaf.flags.writeable = False  # an edit in place would go unnoticed
            self._leaves, self._on_device, self._calls = leaves, jax.device_put(self.variables), {}
        key_type = None if key is None else key.dtype
        inference = other or self.inference
        request = _Request(inference, stack, key_type, dtype, self._current_code(), _trace_token())
        found = self._calls.get(request)
        if found is None:
            prepare, run = _program(request, structure, shapes_of(leaves))
            prepared = prepare(self._on_device)
            found = functools.partial(run, prepared), sum(array.nbytes for array in prepared)
            others = [*self._calls.items()]
            while sum(size for _, (_, size) in others) > _MOST_SPARE_BYTES:
                del others[0]
            self._calls = dict([*others, (request, found)])
        return found[0]

    def _current_code(self) -> Hashable:
        """A user's code is looked at in every call, and deepconv's own once for each model."""
        own = code_state.snapshot(self._own_parts, with_built_in=False) if self._own_parts else ()
        if own != self._own_code:
            self._own_code = own
            # A frozenset remembers its hash, which a tuple works out again in every call.
            self._code = frozenset([code_state.snapshot(self._parts, with_built_in=True)])
        return self._code


def predictions(
    members: Sequence[Compiled],
    images: Any,
    key: jax.Array | None,
    dtype: Any,
    other: Inference | None = None,
    *,
    large: bool = False,
) -> Iterator[np.ndarray]:
    """Yields every member's predictions batch by batch, as (members, count, outputs).

    `other` takes the place of their inference. With `large` outputs, a call holds only one batch.
    """
    batches, size = call_shape(images.shape)
    batches = 1 if large else batches
    shape = (batches, size, *images.shape[1:])
    keys = [own_key(member, key, number) for number, member in enumerate(members)]
    calls = [
        each.function(shape, own, dtype, other) for each, own in zip(members, keys, strict=True)
    ]
    counted = batches > 1 or any(own is not None for own in keys)

    def start(first: int) -> tuple[int, list[jax.Array]]:
        raw = np.asarray(images[first : first + batches * size])
        stack = filled(raw, shape)  # one shape, so one compilation
        shared = jax.device_put(stack) if len(calls) > 1 else stack
        span = np.array([first // size, -(-len(raw) // size)], np.int32) if counted else None
        return len(raw), [call(shared, own, span) for call, own in zip(calls, keys, strict=True)]

    for count, outputs in one_ahead(map(start, range(0, max(len(images), 1), batches * size))):
        yield np.array([np.asarray(output)[:count] for output in outputs])


def one_ahead[T](calls: Iterable[T]) -> Iterator[T]:
    """Starts each call before the one before it is read, so that the device is never idle."""
    waiting: list[T] = []
    for call in calls:
        yield from waiting
        waiting = [call]
    yield from waiting


def call_shape(shape: nets.Shape) -> tuple[int, int]:
    """The batches in a call and their size: few shapes, so that few are compiled."""
    pixels, most, batches = _LIMITS["cpu" if ops.native_platform() == "cpu" else "accelerator"]
    count, area = shape[0], shape[1] * shape[2]
    fitting = max(1, pixels // area)
    size = min(most, 1 << (fitting.bit_length() - 1), 1 << max(count - 1, 0).bit_length())
    batches = max(1, min(batches, batches * pixels // area))  # fewer of very large images
    return batches if count > size else 1, size


def own_key(member: Compiled, key: jax.Array | None, number: int) -> jax.Array | None:
    """The key of a committee's member, or None if it needs none."""
    if not member.samples:
        return None
    if key is None:
        raise ValueError(f"{member.inference.net} samples at test time; pass key=jax.random.key(0)")
    return jax.random.fold_in(jax.random.wrap_key_data(key) if key.ndim else key, number)


def filled(raw: np.ndarray, shape: nets.Shape) -> np.ndarray:
    """`raw` as a stack of batches, with black images after the last."""
    if raw.size == math.prod(shape):
        return raw.reshape(shape)
    # XLA on a CPU reads an aligned array in place, so pages that hold no image are never touched.
    size = math.prod(shape) * raw.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    stack = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(raw.dtype).reshape(shape)
    stack.reshape(-1, *raw.shape[1:])[: len(raw)] = raw
    return stack


@jax.tree_util.register_static
class _Token:
    pass


@jax.jit
def _trace_token() -> _Token:
    """The same object for as long as JAX would reuse a trace: until a context or a setting differs,
    or its caches are cleared."""
    return _Token()


@functools.lru_cache(maxsize=64)
def _program(request: _Request, structure: Any, leaves: tuple[Any, ...]) -> Any:
    inference, stack, key_type, dtype, *_ = request
    seen = jax.eval_shape(inference.inputs, jax.ShapeDtypeStruct(stack[1:], inference.pixel_type))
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

    return prepare, jax.jit(run, compiler_options=inference.net.compiler_options())
