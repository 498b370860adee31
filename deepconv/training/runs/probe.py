"""A record of what a run's code computes, by which a later call can tell whether it was edited.

The probe is the run's initialisation, loss, gradient, prediction and optimiser, on a few fixed
images, in float32 and on a CPU. While its traced program keeps its structure, the program's
constants decide. A new JAX or a rewrite changes that structure; then the results decide, within
rounding.
"""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import compilation, nets, ops, settings, tasks
from deepconv.data import Dataset
from deepconv.training import step
from deepconv.training.methods import averaging, statistics

Record = dict[str, Any]

_BATCH = 3
_TRIALS = 6
"""Rounding may tip a tie or a sample, and so spoil a trial. An edit shows in all of them."""
_TOLERANCE = 2e-4
_HALF_PRECISION_TOLERANCE = 3e-2
_OPTIMIZER_STEPS = (8, 64)
_OPTIMIZER_BUDGET = 10**7
"""How many parameters the optimiser's steps update in all, within those bounds."""
_PERIOD, _PROJECTIONS = 1009, 8
_SCALAR = re.compile(r"(?<=dense<)-?\d[\d.eE+-]*(?=>)")
_QUICK_COMPILATION = {"xla_backend_optimization_level": 0}


@dataclasses.dataclass
class Probe:
    """The probe of runs of `steps` steps, whose `program` starts from the raw images of `data`."""

    program: step.Program
    initializer: nets.Init
    data: Dataset
    steps: int
    batch_size: int
    teacher_variables: Any = dataclasses.field(default=None, compare=False)

    @functools.cached_property
    def record(self) -> Record:
        """JSON data, for `changes` in a later call."""
        return self._hashes | {"tolerance": self._tolerance, "results": self._results}

    def changes(self, stored: Record) -> str:
        """What the code computes otherwise than when it made the record `stored`, or nothing."""
        if stored["examples"] != self._hashes["examples"]:
            return "the choice of examples"
        same = {name for name, value in self._hashes.items() if value and value == stored[name]}
        if "program" in same:
            return ""
        if "structure" in same and "constants" not in same:
            return "a constant"
        tolerance = max(stored["tolerance"], self._tolerance)
        return ", ".join(
            name
            for name, trials in stored["results"].items()
            if not any(
                map(functools.partial(_agree, tolerance), trials, self._results[name], strict=False)
            )
        )

    @property
    def _tolerance(self) -> float:
        """A user's own code may compute in half precision, whatever the probe asks for."""
        return (
            _HALF_PRECISION_TOLERANCE if re.search(r"[<x]b?f16>", self._traced[2]) else _TOLERANCE
        )

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.asarray(self.program.task.order(np.random.default_rng(0), self.data))

    @functools.cached_property
    def _hashes(self) -> Record:
        text = self._traced[2]
        # NumPy may round a constant otherwise on another processor.
        scalars = [f"{float(x):.5g}" if "." in x else x for x in _SCALAR.findall(text)]
        return {
            "examples": settings.digest([self.data.fingerprint, self._order[:1000].tolist()]),
            "program": text and settings.digest(text),
            "structure": text and settings.digest(_SCALAR.sub("", text)),
            "constants": text and settings.digest(sorted(scalars)),
        }

    @functools.cached_property
    def _traced(self) -> tuple[int, list[Any], str]:
        """The batch size; the functions to start, to run the net and to update; their text."""
        try:
            return self._trace(_BATCH)
        except Exception:  # A user's code may need the batch that it trains on.
            return self._trace(min(self.batch_size, len(self.data)))

    def _trace(self, size: int) -> tuple[int, list[Any], str]:
        program = dataclasses.replace(self.program, dtype=jnp.dtype("float32"))
        start = compilation.jit(_start, program, self.initializer, self.steps)
        network = compilation.jit(_network, program, len(self.data.classes))
        update = compilation.jit(_update, program)
        batch = self._batch(size, 0)
        with _the_same_everywhere():
            if jax.config.values["jax_disable_jit"]:  # the code may need values, so has no text
                network(start(batch[0]), *batch)
                return size, [start, network, update], ""
            lowered = [compilation.lower(start, batch[0])]
            state = start.eval_shape(batch[0])
            lowered.append(compilation.lower(network, state, *batch))
            lowered.append(compilation.lower(update, state, program.trainable(state.variables)))
        return size, [start, network, update], "".join(each.as_text() for each in lowered)

    def _batch(self, size: int, trial: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
        """What the net starts on, images, targets and any teacher. Noise has few ties."""
        shape = (size, *self.data.image_shape)
        images = np.random.RandomState(trial).randint(self.data.peak + 1, size=shape)
        images = images.astype(self.data.images.dtype)
        chosen = self._order.take(np.arange(size) + trial * size, mode="wrap")
        return (
            self.program.task.sample(images),
            images,
            self.data.labels[chosen],
            self.teacher_variables,
        )

    @functools.cached_property
    def _results(self) -> dict[str, list[str]]:
        """A summary of each quantity in each trial."""
        size, (start, network, update), _ = self._traced
        batches = [self._batch(size, trial) for trial in range(_TRIALS)]
        compiled = functools.partial(compilation.compiled, options=_QUICK_COMPILATION)
        with _the_same_everywhere():
            first = jax.device_get(compiled(start, batches[0][0])(batches[0][0]))
            state = first._replace(variables=jax.tree.map_with_path(_disturbed, first.variables))
            network = compiled(network, state, *batches[0])
            results = {"the first weights": [_summary(first.variables["params"])]}
            for trial, batch in enumerate(batches):
                now = np.int32(trial * (self.steps - 1) // (_TRIALS - 1))
                for name, value in network(state._replace(step=now), *batch).items():
                    results.setdefault(name, []).append(_summary(value))
            update = compiled(update, state, self.program.trainable(state.variables))
            results["the optimiser's update"] = [" ".join(self._updates(update, state))]
        return results

    def _updates(self, update: Any, state: step.State) -> Iterator[str]:
        """Summaries of a few steps in a row, and then of steps spread over the schedule."""
        params = self.program.trainable(state.variables)
        size = sum(leaf.size for leaf in jax.tree.leaves(params))
        count = int(np.clip(_OPTIMIZER_BUDGET // max(size, 1), *_OPTIMIZER_STEPS))
        in_a_row = count // 4
        leap = max(0, (self.steps - count) // (count - in_a_row))
        for number in range(count):
            if number >= in_a_row:
                later = jax.tree.map(functools.partial(_later, leap), state.optimizer)
                state = state._replace(optimizer=later)
            scale = np.float32(0.1 ** (number % 3))
            gradients = jax.tree.map(lambda x, n=number, s=scale: s * _noise(x, n), params)
            updates, optimizer = jax.device_get(update(state, gradients))
            state = state._replace(optimizer=optimizer)
            yield _summary(updates)


@contextlib.contextmanager
def _the_same_everywhere() -> Iterator[None]:
    has_cpu = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with (
        jax.default_device(jax.local_devices(backend="cpu" if has_cpu else None)[0]),
        ops.targeting("cpu"),
        ops.plain_definitions(),
        jax.default_matmul_precision("highest"),
        jax.default_prng_impl("threefry2x32"),
        jax.enable_x64(False),
        jax.debug_nans(False),
    ):
        yield


def _start(program: step.Program, initializer: nets.Init, steps: int, sample: Any) -> step.State:
    return step.start(program, initializer, jax.random.key(0), sample, steps)


def _network(
    program: step.Program,
    classes: int,
    state: step.State,
    sample: Any,
    images: Any,
    targets: Any,
    teacher: Any,
) -> dict[str, Any]:
    weights = jnp.ones(len(images))
    mean_loss = step.objective(program, state, images, targets, weights, teacher)
    params = program.trainable(state.variables)
    (loss, done), gradients = jax.value_and_grad(mean_loss, has_aux=True)(params)
    inputs, key = step.net_inputs(program, sample), jax.random.key(0)
    logits, _ = nets.forward(program.net, state.variables, inputs, train=False, key=key)
    results = {
        "the outputs in training": done.outputs,
        "the outputs in evaluation": logits,
        "the running statistics": done.changed,
        "the loss": loss,
        "the loss of each class": _losses_by_class(program.task, done, classes),
        "the metrics": step.sums(program.task, loss, done, weights)[1:],
        "the gradient": gradients,
    }
    if program.ema:
        results["the moving average"] = averaging.update(
            program.ema, state.average, params, state.step
        )
        results["the average's statistics"] = statistics.of_batch(
            program, state.variables, key, images, targets
        )
    return results


def _losses_by_class(task: tasks.Task, done: step.Pass, classes: int) -> Any:
    """The loss if all targets were of one class, since a few images miss most."""

    def relabelled(label: jax.Array, leaf: jax.Array) -> jax.Array:
        return jnp.full_like(leaf, label) if jnp.issubdtype(leaf.dtype, jnp.integer) else leaf

    def of_class(label: jax.Array) -> jax.Array:
        targets = jax.tree.map(functools.partial(relabelled, label), done.targets)
        return done._replace(targets=targets).measure(task.loss).sum()

    return jax.lax.map(of_class, jnp.arange(classes))


def _update(program: step.Program, state: step.State, gradients: Any) -> tuple[Any, Any]:
    """A step on made-up gradients: real ones may be mere rounding, which Adam would magnify."""

    def loss(params: Any) -> jax.Array:
        products = jax.tree.map(lambda x, slope: jnp.sum(x * (slope + x / 2)), params, gradients)
        return jnp.float32(sum(jax.tree.leaves(products)))

    return step.descend(program, state, gradients, loss(program.trainable(state.variables)), loss)


def _disturbed(path: Any, leaf: np.ndarray) -> np.ndarray:
    """A variable as if trained. Zeros and ones would hide what is done with it."""
    if not jnp.issubdtype(leaf.dtype, jnp.floating):
        return leaf
    noise = _noise(leaf, len(jax.tree_util.keystr(path)))
    if leaf.ndim < 2:
        return (leaf + 0.1 * abs(noise)).astype(leaf.dtype)
    # Fitted eigenvectors have arbitrary signs, so they are replaced.
    kept = leaf if path[0].key == "params" else 0
    return (kept + 0.5 * noise / np.sqrt(leaf[..., 0].size)).astype(leaf.dtype)


def _later(steps: int, leaf: np.ndarray) -> np.ndarray:
    """An optimiser counts its steps in whole numbers."""
    counts = leaf.ndim == 0 and np.issubdtype(leaf.dtype, np.signedinteger)
    return (leaf + steps).astype(leaf.dtype) if counts else leaf


def _noise(like: np.ndarray, seed: int) -> np.ndarray:
    # Unlike a Generator's, RandomState's numbers are the same in every version of NumPy.
    normal = np.random.RandomState(seed).standard_normal(min(like.size, 10007))
    return np.resize(normal.astype(like.dtype), like.shape)


def _summary(tree: Any) -> str:
    """A few random projections of all the numbers in `tree`."""
    numbers = np.concatenate([np.zeros(0, "f4"), *map(np.ravel, jax.tree.leaves(tree))], dtype="f4")
    rows = np.pad(numbers, (0, -len(numbers) % _PERIOD)).reshape(-1, _PERIOD)
    folded = np.nan_to_num(rows, posinf=0, neginf=0).sum(0, np.float64)
    directions = np.random.RandomState(0).standard_normal((_PROJECTIONS, _PERIOD))
    return " ".join(f"{value:.6g}" for value in directions @ folded)


def _agree(tolerance: float, first: str, second: str) -> bool:
    a, b = np.array(first.split(), float), np.array(second.split(), float)
    return a.shape == b.shape and abs(a - b).max() <= tolerance * abs(a).max()
