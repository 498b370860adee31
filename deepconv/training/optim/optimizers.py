"""Optimisers as data. Each builds an optax transformation once the run's length is known."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from deepconv import ops
from deepconv.settings import Registered
from deepconv.training.optim.schedules import Linear, Schedule

if TYPE_CHECKING:
    import optax

StepCount = int | jax.Array
_NEWTON_SCHULZ_STEPS = 3
_TALL = 4
"""From about so many rows for each column, six more small products cost less than four large."""


@dataclasses.dataclass(frozen=True)
class Optimizer(Registered):
    """Base class of optimisers.

    A subclass is a frozen dataclass that defines `direction`, to which the fields below are then
    applied; or `build`, and applies them itself.

    Attributes:
        rate: The learning rate at its highest, for the gradient of the batch's mean loss.
        schedule: The factor on the learning rate over time. By default it falls linearly to 0.
        weight_decay: On kernels, not on biases and gains. It is multiplied by the learning rate.
        output_rate_factor: The factor on the learning rate of the last layer.
        bias_rate_factor: The factor on the learning rate of the biases of the other layers.
        conv_rate_factor: A further factor on that of convolutions, kernels and biases alike.
        max_norm: After each step, a unit whose incoming weights are longer is scaled back to this.
        first_max_norm: Takes its place in the first convolution.
    """

    rate: float
    _: dataclasses.KW_ONLY
    schedule: Schedule = Linear()  # noqa: RUF009
    weight_decay: float = 0.0
    output_rate_factor: float = 1.0
    bias_rate_factor: float = 1.0
    conv_rate_factor: float = 1.0
    max_norm: float | None = None
    first_max_norm: float | None = None

    def __post_init__(self) -> None:
        if not self.rate > 0:
            raise ValueError(f"rate must be positive, got {self.rate}")
        if not 0 <= getattr(self, "momentum", 0) < 1:
            raise ValueError(f"momentum must be at least 0 and under 1 in {self}")
        factors = self.output_rate_factor, self.bias_rate_factor, self.conv_rate_factor
        if min(self.weight_decay, *factors) < 0:
            raise ValueError(f"weight_decay and rate factors cannot be negative in {self}")
        if not all(limit is None or limit > 0 for limit in (self.max_norm, self.first_max_norm)):
            raise ValueError(f"max_norm and first_max_norm must be positive or None in {self}")

    def build(self, steps: StepCount, dtype: Any = jnp.float32) -> "optax.GradientTransformation":
        """The transformation for a run of `steps` steps whose matrix products are in `dtype`."""
        import optax

        return optax.chain(self.direction(), self._decay(), self._descend(steps))

    def direction(self) -> "optax.GradientTransformation":
        """Turns gradients into what a step subtracts, at a learning rate of 1 and with no decay."""
        raise NotImplementedError(f"{type(self).__name__} must define `direction` or `build`")

    def _decay(self) -> "optax.GradientTransformation":
        import optax

        def kernels(params: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

        return optax.add_decayed_weights(self.weight_decay, kernels)

    def _descend(self, steps: StepCount) -> "optax.GradientTransformation":
        import optax

        def layer_rate(path: Any, update: jax.Array, _: jax.Array) -> jax.Array:
            if _in_output_layer(path):
                return update * self.output_rate_factor
            if any(_name(entry).lower().startswith("conv") for entry in path):
                update *= self.conv_rate_factor
            return update * self.bias_rate_factor if _name(path[-1]) == "bias" else update

        rate = optax.scale_by_learning_rate(lambda step: self.rate * self.schedule(step / steps))
        return optax.chain(_each(layer_rate), rate, _each(self._land_within_max_norm))

    def _land_within_max_norm(self, path: Any, update: jax.Array, kernel: jax.Array) -> jax.Array:
        limit = (_name(path[0]) == "conv0" and self.first_max_norm) or self.max_norm
        if limit is None or _name(path[-1]) != "kernel":
            return update
        # A locally connected kernel, (positions, inputs, outputs), has other units at each place.
        incoming = (1,) if kernel.ndim == 3 else tuple(range(kernel.ndim - 1))
        moved = kernel + update
        length = jnp.sqrt(jnp.sum(moved**2, incoming, keepdims=True))
        return moved * (limit / jnp.maximum(length, limit)) - kernel


@dataclasses.dataclass(frozen=True)
class Ramp:
    """A momentum that rises linearly, as in the Dropout and Maxout papers.

    Attributes:
        start: The momentum of the first step.
        until: The share of training by which it has reached the optimiser's `momentum`.
        dampen: Whether gradients are multiplied by 1 - momentum, so that steps do not grow with it.
    """

    start: float
    until: float
    dampen: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.start < 1 and 0 < self.until <= 1):
            raise ValueError(f"{self} needs 0 <= start < 1 and 0 < until <= 1")

    def build(
        self, final: float, steps: StepCount, nesterov: bool
    ) -> "optax.GradientTransformation":
        import optax

        def momentum(step: jax.Array) -> jax.Array:
            return self.start + (final - self.start) * jnp.minimum(step / steps / self.until, 1)

        return optax.chain(
            optax.scale_by_schedule(lambda step: 1 - self.dampen * momentum(step)),
            optax.inject_hyperparams(optax.trace, "nesterov")(momentum, nesterov),
        )


@dataclasses.dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent with momentum; weight decay joins the gradient.

    A paper that updates after every image at rate r is matched by `rate = r * batch_size`.
    """

    momentum: float = 0.9
    nesterov: bool = False
    ramp: Ramp | None = None

    def build(self, steps: StepCount, dtype: Any = jnp.float32) -> "optax.GradientTransformation":
        import optax

        momentum = optax.trace(self.momentum, self.nesterov) if self.momentum else optax.identity()
        if self.ramp:
            momentum = self.ramp.build(self.momentum, steps, self.nesterov)
        return optax.chain(self._decay(), momentum, self._descend(steps))


@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    """Adam, with decoupled weight decay."""

    momentum: float = 0.9

    def direction(self) -> "optax.GradientTransformation":
        import optax

        return optax.scale_by_adam(self.momentum)


@dataclasses.dataclass(frozen=True)
class Muon(Optimizer):
    """Nesterov momentum whose updates are orthogonalised (Jordan et al., 2024).

    It reaches the papers' errors in about a tenth of their epochs. Its rate, schedule, decay and
    norm limits hold for the hidden kernels only; `others` has its own.

    Attributes:
        momentum: The share of past gradients that each step keeps.
        unit_norm: Whether to hold each kernel's filters at a mean squared norm of 1. It takes the
            place of weight decay in front of batch normalisation.
        others: Trains what Muon does not suit: biases, gains and the last layer.
    """

    rate: float = 0.01
    weight_decay: float = dataclasses.field(default=0.03, kw_only=True)
    momentum: float = 0.95
    unit_norm: bool = False
    others: Optimizer = Adam(0.002)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("output_rate_factor", "bias_rate_factor"):
            if (factor := getattr(self, name)) != 1:
                raise ValueError(
                    f"{name}={factor} would do nothing, since Muon trains neither biases nor the"
                    f" last layer; set it in `others`, as in others=Adam(0.002, {name}={factor})"
                )

    def build(self, steps: StepCount, dtype: Any = jnp.float32) -> "optax.GradientTransformation":
        import optax

        def label(path: Any, leaf: jax.Array) -> str:
            return "hidden" if leaf.ndim > 1 and not _in_output_layer(path) else "others"

        hidden = optax.chain(
            optax.trace(self.momentum, nesterov=True),
            _each(lambda _, update, __: orthogonalize(update, dtype)),
            self._decay(),
            self._descend(steps),
            _each(_land_on_unit_norm) if self.unit_norm else optax.identity(),
        )
        return optax.partition(
            {"hidden": hidden, "others": self.others.build(steps, dtype)},
            lambda params: jax.tree.map_with_path(label, params),
        )


def orthogonalize(update: jax.Array, dtype: Any) -> jax.Array:
    """Pushes the singular values of a kernel's (inputs, outputs) matrix towards 1.

    These are three steps of Muon's Newton-Schulz iteration. optax's version runs them in float32
    inside a loop, which costs a small net more than its gradient does on a GPU.
    """
    matrix = update.reshape(-1, update.shape[-1])
    inputs, outputs = matrix.shape
    x = (matrix / (jnp.linalg.norm(matrix) + 1e-12)).astype(dtype)
    x = x if inputs >= outputs else x.T
    if ops.native_platform() == "cpu" and len(x) > _TALL * x.shape[1]:
        # Each step multiplies x by a small matrix, so all three can be found from the first Gram
        # matrix, in float32, and x is multiplied once.
        gram = _gram(x)
        whole = factor = _newton_schulz_factor(gram, jnp.float32)
        for _ in range(_NEWTON_SCHULZ_STEPS - 1):
            gram = ops.dense(ops.dense(factor, gram), factor)
            factor = _newton_schulz_factor(gram, jnp.float32)
            whole = ops.dense(whole, factor)
        x = ops.dense(x, whole)
    else:
        for _ in range(_NEWTON_SCHULZ_STEPS):
            x = ops.dense(x, _newton_schulz_factor(_gram(x), dtype))
    x = x if inputs >= outputs else x.T * (outputs / inputs) ** 0.5
    return x.reshape(update.shape).astype(update.dtype)


def _newton_schulz_factor(gram: jax.Array, dtype: Any) -> jax.Array:
    square = ops.dense(gram.astype(dtype), gram)
    return 3.4445 * jnp.eye(len(gram), dtype=gram.dtype) - 4.775 * gram + 2.0315 * square


def _gram(x: jax.Array) -> jax.Array:
    """`x.T @ x`, as a dense layer's gradient, which needs no transposed copy of `x`."""
    kernel = jnp.zeros((x.shape[1],) * 2, jnp.float32)
    return jax.vjp(lambda kernel: ops.dense(x, kernel), kernel)[1](x)[0]


def _land_on_unit_norm(_: Any, update: jax.Array, kernel: jax.Array) -> jax.Array:
    moved = kernel + update
    return moved * jax.lax.rsqrt(jnp.sum(moved**2) / kernel.shape[-1]) - kernel


def _each(change: Callable[..., jax.Array]) -> "optax.GradientTransformation":
    """Applies `change(path, update, parameter)` to every leaf."""
    import optax

    return optax.stateless(lambda updates, params: jax.tree.map_with_path(change, updates, params))


def _name(entry: Any) -> str:
    return jax.tree_util.keystr((entry,), simple=True)


def _in_output_layer(path: Any) -> bool:
    return _name(path[0]) == "output"
