"""The training step: gather, preprocess, augment, network, loss, update."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import image, nets, tasks
from deepconv.backend.fusion import fusing_updates
from deepconv.backend.machine import splitting_batches
from deepconv.training.optim import own_optimizer
from deepconv.training.optim.optimizers import Optimizer

if TYPE_CHECKING:
    import optax

DIVERGED_LOSS = 1e4
"""A mean loss above this is taken for divergence: saturating nets explode without a NaN."""
MOST_METRICS = 256
"""The room for a task's own metrics, which are not known until the step is traced."""
STANDARD_METRICS = (
    "epoch",
    "loss",
    "train_error",
    "images_per_second",
    "seconds",
    "compile_seconds",
)


class State(NamedTuple):
    """All that changes in training. Random numbers derive from `key` and `step` alone."""

    variables: nets.Variables
    optimizer: Any
    key: Any
    step: Any
    last_step: Any


class Totals(NamedTuple):
    """Sums over an epoch, and the first step that diverged (0 if none did).

    `metrics` begins with the sums of the task's own, in the order of their names.
    """

    loss: Any
    mistakes: Any
    metrics: Any
    diverged_at: Any


class Pass(NamedTuple):
    """What the net made of a batch, the augmented targets, and the statistics that changed."""

    outputs: Any
    targets: Any
    changed: nets.Variables


Sums = tuple[jax.Array, jax.Array, dict[str, jax.Array]]
NO_TOTALS = Totals(np.float32(0), np.float32(0), np.zeros(MOST_METRICS, np.float32), np.int32(0))


@dataclasses.dataclass(frozen=True)
class Program:
    """The part of a recipe that is compiled in. Runs with equal programs share a compilation.

    Attributes:
        preprocess: The steps still to apply, if their result is not kept for the whole data set.
        peak: The maximum pixel value of raw images; None if they are preprocessed already.
        dtype: The type of the activations.
        batch_sharding: How a batch is spread over devices, if it is.
    """

    net: nets.Net
    preprocess: tuple[image.Step, ...]
    peak: int | None
    distort: image.Distort
    task: tasks.Task
    optimizer: "Optimizer | optax.GradientTransformation"
    dtype: Any
    batch_sharding: jax.sharding.NamedSharding | None = None

    def transformation(self, steps: int | jax.Array) -> "optax.GradientTransformationExtraArgs":
        """The optimiser for a run of `steps` steps."""
        chosen = self.optimizer
        built = chosen.build(steps, self.dtype) if isinstance(chosen, Optimizer) else chosen
        return own_optimizer.adapted(built)


def start(
    program: Program, initializer: nets.Init, key: jax.Array, sample: jax.Array, steps: int
) -> State:
    """The state before the first of `steps` steps. `sample` is what fitted layers see."""
    init_key, train_key = jax.random.split(key)
    variables = nets.initialize(init_key, program.net, net_inputs(program, sample), initializer)
    optimizer = program.transformation(steps).init(variables["params"])
    key_data, default = jax.random.key_data(train_key), jax.random.key(0)
    if jax.random.key_impl(train_key) != jax.random.key_impl(default):  # `update` wraps that kind
        key_data = jax.random.bits(train_key, jax.random.key_data(default).shape, jnp.uint32)
    return State(variables, optimizer, key_data, jnp.int32(0), jnp.int32(steps))


def advance(
    program: Program,
    carry: tuple[State, Totals],
    order: jax.Array,
    examples: tuple[jax.Array, jax.Array],
    span: jax.Array | None,
) -> tuple[tuple[State, Totals], dict[str, None]]:
    """Takes many steps in one call.

    Args:
        program: What to run.
        carry: The state, and the sums so far.
        order: (steps, batch) indices into `examples`; -1, at the end of a row, is padding.
        examples: Images and targets.
        span: The first row of `order` to take and the one after the last. None takes them all,
            and spares an accelerator from asking the host after each step whether to go on.

    Returns:
        The next carry, and the names of the task's own metrics, as keys.
    """
    names: dict[str, None] = {}

    def step(row: jax.Array, carry: tuple[State, Totals]) -> tuple[State, Totals]:
        state, totals = carry
        indices = order[row]
        # Padding repeats the real examples in turn: a user's module cannot be told to ignore it.
        chosen = indices[jnp.arange(len(indices)) % jnp.sum(indices >= 0)]
        batch = (*(array[chosen] for array in examples), (indices >= 0).astype(jnp.float32))
        if program.batch_sharding:
            batch = jax.lax.with_sharding_constraint(batch, program.batch_sharding)
        with splitting_batches(getattr(program.batch_sharding, "mesh", None)):
            state, (loss, mistakes, own) = fusing_updates(
                functools.partial(update, program), state, *batch
            )
        names.update(dict.fromkeys(own))
        metrics = totals.metrics
        if own:
            metrics = metrics.at[: len(own)].add(jnp.stack([own[name] for name in sorted(own)]))
        diverged = ~(loss <= DIVERGED_LOSS * len(indices)) & (totals.diverged_at == 0)
        diverged_at = jnp.where(diverged, state.step, totals.diverged_at)
        return state, Totals(totals.loss + loss, totals.mistakes + mistakes, metrics, diverged_at)

    first, stop = (0, len(order)) if span is None else (span[0], span[1])
    return jax.lax.fori_loop(first, stop, step, carry), names


def update(
    program: Program, state: State, images: jax.Array, targets: jax.Array, weights: jax.Array
) -> tuple[State, Sums]:
    """One step on one batch, in which padding has weight 0.

    Returns:
        The next state, and the batch's `sums`.
    """
    import optax

    params = state.variables["params"]
    mean_loss = objective(program, state, images, targets, weights)
    (loss, done), gradients = jax.value_and_grad(mean_loss, has_aux=True)(params)
    updates, optimizer = descend(program, state, gradients, loss, lambda at: mean_loss(at)[0])
    variables = {**state.variables, **done.changed, "params": optax.apply_updates(params, updates)}
    state = state._replace(variables=variables, optimizer=optimizer, step=state.step + 1)
    return state, sums(program.task, loss, done, weights)


def sums(task: tasks.Task, loss: jax.Array, done: Pass, weights: jax.Array) -> Sums:
    """A batch's summed loss, mistakes and the task's own metrics, in float32 as `Totals` are."""
    own = task.metrics(done.outputs, done.targets)
    for name, values in own.items():
        if name in STANDARD_METRICS or name.startswith("validation_") or name == "error":
            raise ValueError(f"the history has its own {name!r}; give that metric another name")
        if jnp.shape(values) != weights.shape:
            raise ValueError(
                f"the metric {name!r} must have a value for each example, {weights.shape}, but has"
                f" the shape {jnp.shape(values)}; leave the mean over the batch to deepconv"
            )
    if len(own) > MOST_METRICS:
        raise ValueError(f"a task may have {MOST_METRICS} metrics, but has {len(own)}")

    def total(values: jax.Array) -> jax.Array:
        return jnp.sum(values * weights).astype(jnp.float32)

    mistakes = total(task.mistakes(done.outputs, done.targets))
    own_sums = {name: total(values) for name, values in own.items()}
    return (loss * weights.sum()).astype(jnp.float32), mistakes, own_sums


def objective(
    program: Program, state: State, images: jax.Array, targets: jax.Array, weights: jax.Array
) -> Callable[[Any], tuple[jax.Array, Pass]]:
    """Augments a batch, and gives its mean loss as a function of the parameters."""
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
    distort_key, net_key = jax.random.split(key)
    task, images = program.task, _prepared(program, images)
    images, targets = task.augment(distort_key, program.distort, images, targets)

    def mean_loss(params: Any) -> tuple[jax.Array, Pass]:
        outputs, changed = task.forward(
            program.net,
            {**state.variables, "params": params},
            images,
            train=True,
            key=net_key,
            weights=weights,
            dtype=program.dtype,
        )
        loss = jnp.sum(task.loss(outputs, targets) * weights) / weights.sum()
        return loss, Pass(outputs, targets, changed)

    return mean_loss


def descend(
    program: Program, state: State, gradients: Any, loss: jax.Array, loss_at: Callable[[Any], Any]
) -> tuple[Any, Any]:
    """The optimiser's changes to the parameters, and its next state."""
    # optax's line searches and `reduce_on_plateau` read the loss, under these names.
    extras = {"value": loss, "grad": gradients, "value_fn": loss_at}
    transformation = program.transformation(state.last_step)
    return transformation.update(gradients, state.optimizer, state.variables["params"], **extras)


def net_inputs(program: Program, images: jax.Array) -> jax.Array:
    """What the net sees of `images` without augmentation."""
    return image.Views(crop=program.distort.crop)(_prepared(program, images))[0]


def _prepared(program: Program, images: jax.Array) -> jax.Array:
    if program.peak is None:
        return images
    return image.preprocess(program.preprocess, image.to_float(images, program.peak))
