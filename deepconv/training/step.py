"""The training step: gather, preprocess, augment, network, loss, update."""

import contextlib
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
from deepconv.image.matching import matching
from deepconv.training.methods import averaging
from deepconv.training.methods.distillation import Teacher
from deepconv.training.methods.freezing import Frozen
from deepconv.training.methods.mixing import Mix, Mixing
from deepconv.training.optim import own_optimizer
from deepconv.training.optim.optimizers import Optimizer

if TYPE_CHECKING:
    import optax

DIVERGED_LOSS = 1e4
"""A mean loss above this is taken for divergence: saturating nets explode without a NaN.

A regression's loss has the units of its targets, and need only be finite.
"""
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
    """All that changes in training. Random numbers derive from `key` and `step` alone.

    `average` is the moving average of the trainable parameters, if the recipe keeps one.
    """

    variables: nets.Variables
    optimizer: Any
    key: Any
    step: Any
    last_step: Any
    average: Any = None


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
    mix: Mix | None

    def measure(self, function: Callable[[Any, Any], Any]) -> Any:
        """What a task's `loss`, `mistakes` or `metrics` gives for each example."""
        function = tasks.task.by_example(function)
        if self.mix:
            return self.mix.measure(function, self.outputs, self.targets)
        return function(self.outputs, self.targets)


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
        ema, clip_norm, mixing, frozen, teacher: The recipe's methods; None where they are off.
    """

    net: nets.Net
    preprocess: tuple[image.Step, ...]
    peak: int | None
    distort: image.Distort
    task: tasks.Task
    optimizer: "Optimizer | optax.GradientTransformation"
    dtype: Any
    batch_sharding: jax.sharding.NamedSharding | None = None
    ema: float | None = None
    clip_norm: float | None = None
    mixing: Mixing | None = None
    frozen: Frozen | None = None
    teacher: Teacher | None = None

    def transformation(self, steps: int | jax.Array) -> "optax.GradientTransformationExtraArgs":
        """The optimiser for a run of `steps` steps."""
        chosen = self.optimizer
        built = chosen.build(steps, self.dtype) if isinstance(chosen, Optimizer) else chosen
        return own_optimizer.adapted(built)

    def prepared(self, images: jax.Array) -> jax.Array:
        """A batch of the step's examples, preprocessed."""
        if self.peak is None:
            return images
        return image.preprocess(self.preprocess, image.to_float(images, self.peak))

    def trainable(self, variables: nets.Variables) -> Any:
        """The parameters that have a gradient, and that the optimiser sees."""
        return self.frozen.trainable(variables["params"]) if self.frozen else variables["params"]

    def merged(self, variables: nets.Variables, new: nets.Variables) -> nets.Variables:
        """`variables` with some `new` collections, but for what is frozen."""
        return {**variables, **(self.frozen.restored(variables, new) if self.frozen else new)}

    def forward(
        self, variables: nets.Variables, images: jax.Array, key: jax.Array, weights: Any
    ) -> tuple[jax.Array, nets.Variables]:
        """The task's outputs in training, and the collections that changed."""
        mode = {"train": True, "key": key, "weights": weights, "dtype": self.dtype}
        with self.frozen.using_stored_statistics() if self.frozen else contextlib.nullcontext():
            return self.task.forward(self.net, variables, images, **mode)


def start(
    program: Program, initializer: nets.Init, key: jax.Array, sample: jax.Array, steps: int
) -> State:
    """The state before the first of `steps` steps. `sample` is what fitted layers see."""
    init_key, train_key = jax.random.split(key)
    variables = nets.initialize(init_key, program.net, net_inputs(program, sample), initializer)
    params = program.trainable(variables)
    optimizer = program.transformation(steps).init(params)
    average = averaging.start(params) if program.ema else None
    key_data, default = jax.random.key_data(train_key), jax.random.key(0)
    if jax.random.key_impl(train_key) != jax.random.key_impl(default):  # `update` wraps that kind
        key_data = jax.random.bits(train_key, jax.random.key_data(default).shape, jnp.uint32)
    return State(variables, optimizer, key_data, jnp.int32(0), jnp.int32(steps), average)


def advance(
    program: Program,
    carry: tuple[State, Totals],
    order: jax.Array,
    examples: tuple[jax.Array, jax.Array],
    span: jax.Array | None,
    teacher: Any = None,
) -> tuple[tuple[State, Totals], dict[str, None]]:
    """Takes many steps in one call.

    Args:
        program: What to run.
        carry: The state, and the sums so far.
        order: (steps, batch) indices into `examples`; -1, at the end of a row, is padding.
        examples: Images and targets.
        span: The first row of `order` to take and the one after the last. None takes them all,
            and spares an accelerator from asking the host after each step whether to go on.
        teacher: The variables of each of the teacher's members.

    Returns:
        The next carry, and the names of the task's own metrics, as keys.
    """
    names: dict[str, None] = {}

    def step(row: jax.Array, carry: tuple[State, Totals]) -> tuple[State, Totals]:
        state, totals = carry
        indices = order[row]
        # Padding repeats the real examples in turn: a user's module cannot be told to ignore it.
        chosen = indices[jnp.arange(len(indices)) % jnp.sum(indices >= 0)]
        images, targets = examples
        batch = images[chosen], targets[chosen], (indices >= 0).astype(jnp.float32)
        if program.batch_sharding:
            batch = jax.lax.with_sharding_constraint(batch, program.batch_sharding)
        with splitting_batches(getattr(program.batch_sharding, "mesh", None)):
            state, (loss, mistakes, own) = fusing_updates(
                functools.partial(update, program), state, *batch, teacher
            )
        names.update(dict.fromkeys(own))
        metrics = totals.metrics
        if own:
            metrics = metrics.at[: len(own)].add(jnp.stack([own[name] for name in sorted(own)]))
        is_bounded = program.task.activation != "identity"
        sound = loss <= DIVERGED_LOSS * len(indices) if is_bounded else jnp.isfinite(loss)
        diverged = ~sound & (totals.diverged_at == 0)
        diverged_at = jnp.where(diverged, state.step, totals.diverged_at)
        return state, Totals(totals.loss + loss, totals.mistakes + mistakes, metrics, diverged_at)

    first, stop = (0, len(order)) if span is None else (span[0], span[1])
    return jax.lax.fori_loop(first, stop, step, carry), names


def update(
    program: Program,
    state: State,
    images: jax.Array,
    targets: jax.Array,
    weights: jax.Array,
    teacher: Any,
) -> tuple[State, Sums]:
    """One step on one batch, in which padding has weight 0.

    Returns:
        The next state, and the batch's `sums`.
    """
    import optax

    params = program.trainable(state.variables)
    mean_loss = objective(program, state, images, targets, weights, teacher)
    (loss, done), gradients = jax.value_and_grad(mean_loss, has_aux=True)(params)
    updates, optimizer = descend(program, state, gradients, loss, lambda at: mean_loss(at)[0])
    params = optax.apply_updates(params, updates)
    variables = program.merged(state.variables, {**done.changed, "params": params})
    if program.ema:
        average = averaging.update(program.ema, state.average, params, state.step)
        state = state._replace(average=average)
    state = state._replace(variables=variables, optimizer=optimizer, step=state.step + 1)
    return state, sums(program.task, loss, done, weights)


def sums(task: tasks.Task, loss: jax.Array, done: Pass, weights: jax.Array) -> Sums:
    """A batch's summed loss, mistakes and the task's own metrics, in float32 as `Totals` are."""
    own = done.measure(task.metrics)
    for name in own:
        if name in STANDARD_METRICS or name.startswith("validation_") or name == "error":
            raise ValueError(f"the history has its own {name!r}; give that metric another name")
    if len(own) > MOST_METRICS:
        raise ValueError(f"a task may have {MOST_METRICS} metrics, but has {len(own)}")

    def total(values: jax.Array) -> jax.Array:
        return jnp.sum(values * weights).astype(jnp.float32)

    mistakes = total(done.measure(task.mistakes))
    own_sums = {name: total(values) for name, values in own.items()}
    return (loss * weights.sum()).astype(jnp.float32), mistakes, own_sums


def objective(
    program: Program,
    state: State,
    images: jax.Array,
    targets: jax.Array,
    weights: jax.Array,
    teacher: Any,
) -> Callable[[Any], tuple[jax.Array, Pass]]:
    """Augments a batch, and gives its mean loss as a function of the trainable parameters."""
    key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
    distort_key, net_key = jax.random.split(key)
    task, prepared, mix = program.task, program.prepared(images), None
    inputs, augmented_targets = task.augment(distort_key, program.distort, prepared, targets)
    if program.mixing:
        mix = program.mixing.sample(jax.random.fold_in(key, 2), weights, inputs.shape[1:3])
        inputs = mix.images(inputs)

    @functools.cache
    def rendered(preprocess: tuple[image.Step, ...], peak: int | None, crop: int | None) -> Any:
        """The batch under the same distortions and mix, but another preprocessing or crop."""
        if (preprocess, peak, crop) == (program.preprocess, program.peak, program.distort.crop):
            return inputs
        own = dataclasses.replace(program, preprocess=preprocess, peak=peak).prepared(images)
        distort = matching(program.distort, prepared.shape, crop=crop)
        own, _ = task.augment(distort_key, distort, own, targets)
        return mix.images(own) if mix else own

    if program.teacher:
        ahead = program.peak is None  # only if every member preprocesses as the student does
        seen = [
            rendered(*((), None) if ahead else (m.preprocess, m.peak), m.views.crop)
            for m in program.teacher.members
        ]
        teacher_key = jax.random.fold_in(key, 3)
        taught = program.teacher.log_targets(teacher, seen, teacher_key, program.dtype)

    def mean_loss(params: Any) -> tuple[jax.Array, Pass]:
        variables = program.merged(state.variables, {"params": params})
        outputs, changed = program.forward(variables, inputs, net_key, weights)
        done = Pass(outputs, augmented_targets, changed, mix)
        losses = done.measure(task.loss)
        if program.teacher:
            losses = program.teacher.loss(losses, outputs, taught)
        return jnp.sum(losses * weights) / weights.sum(), done

    return mean_loss


def descend(
    program: Program, state: State, gradients: Any, loss: jax.Array, loss_at: Callable[[Any], Any]
) -> tuple[Any, Any]:
    """The optimiser's changes to the parameters, and its next state."""
    import optax

    # optax's line searches and `reduce_on_plateau` read the loss, under these names.
    extras = {"value": loss, "grad": gradients, "value_fn": loss_at}
    if program.clip_norm:
        clip = optax.clip_by_global_norm(program.clip_norm)
        gradients, _ = clip.update(gradients, optax.EmptyState())
    transformation = program.transformation(state.last_step)
    return transformation.update(
        gradients, state.optimizer, program.trainable(state.variables), **extras
    )


def net_inputs(program: Program, images: jax.Array) -> jax.Array:
    """What the net sees of `images` without augmentation."""
    return image.Views(crop=program.distort.crop)(program.prepared(images))[0]
