"""Every kernel against its definition in float64, on seeded shapes, plans and processors.

Each case runs through XLA, and twice more between pages that cannot be touched. A stray read or
write there ends the process with a segmentation fault, and the traceback names the case.
"""

import ctypes
import dataclasses
import functools
import math
import mmap
import random
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.buffer_callback import buffer_callback

from deepconv import ops
from deepconv.backend import fusion, lowering
from deepconv.backend.cpu import planning
from deepconv.backend.cpu.codegen import compiler, processor, runtime, tracing
from deepconv.backend.cpu.codegen.processor import Processor
from deepconv.backend.cpu.dense import matmul
from deepconv.backend.cpu.shapes import Schedule
from deepconv.ops import affine
from deepconv.ops.dense import MatrixProduct
from deepconv.ops.dropconnect import _MaskedProduct
from deepconv.ops.layer_norm import layer_norm

KEY = np.array([1, 2], np.uint32)
BOUNDS = {"float32": 2e-5, "bfloat16": 2**-7}
PROCESSORS = ["host", "avx2", "avx512", "4 lanes"]


def processor_called(name):
    host = processor.host()
    if name == "host":
        return host
    if host.lanes < (16 if name == "avx512" else 8):
        pytest.skip(f"this processor cannot run the code for {name}")
    if name == "avx512":
        return Processor("x86-64-v4", "", 16, 32)
    return Processor("x86-64-v3", "", *((8, 16) if name == "avx2" else (4, 32)))


class Fenced:
    """Bytes that are all ones, as in a NaN, with their start or their end against a dead page."""

    def __init__(self, size, side, content=None):
        page = mmap.PAGESIZE
        room = -(-size // page) * page
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        start = page if side == "start" else page + room - size
        pages[:] = 255
        self.bytes, self.address = pages[start : start + size], pages.ctypes.data + start
        self._slack = pages[page:start], pages[start + size : page + room]
        if content is not None:
            self.bytes[:] = np.frombuffer(content.tobytes(), np.uint8)
            protect(pages, mmap.PROT_READ)
        protect(pages[:page], 0)
        protect(pages[-page:], 0)

    def is_intact(self):
        return all((slack == 255).all() for slack in self._slack)


def protect(pages, rights):
    address, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    assert ctypes.CDLL(None).mprotect(address, size, rights) == 0


def run_fenced(traced, target, arguments, results, side):
    """Calls a kernel's `work` as the runtime does, but on this thread alone."""
    given = [Fenced(array.nbytes, side, array) for array in arguments]
    filled = [Fenced(array.nbytes, side) for array in results]
    memories = [Fenced(size, side) for size in (traced.shared, traced.private)]
    job = np.array([0] * runtime.BUFFERS + [each.address for each in given + filled], np.int64)
    job[runtime._PRIVATE] = traced.private
    work = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(
        compiler.load(traced.text, target).get_function_address("work")
    )
    assert work(job.ctypes.data, *(memory.address for memory in memories)) > 0
    assert all(each.is_intact() for each in filled + memories)
    pairs = zip(filled, results, strict=True)
    return [each.bytes.view(like.dtype).reshape(like.shape).copy() for each, like in pairs]


class ForgetfulTeam(runtime.Team):
    """Any thread may take any turn, so each turn finds its private memory full of NaN."""

    def __init__(self, job, shared, private):
        super().__init__(job, shared, private)
        self._forgotten = private, 255, runtime._read(job, runtime._PRIVATE)

    def share(self, count):
        for turn in super().share(count):
            tracing.call("@memset", *self._forgotten)
            yield turn


class Harness:
    """Sends all kernels to `target`, and to the fences while `side` is set."""

    def __init__(self, patch, target):
        self.target, self.side, self._launch = target, None, compiler.launch
        self.fenced_results = []
        patch.setattr(processor, "host", lambda: target)
        patch.setattr(runtime, "Team", ForgetfulTeam)
        patch.setattr(compiler, "trace", functools.cache(compiler.trace))
        patch.setattr(compiler, "_identified", compiler._identified.__wrapped__)
        patch.setattr(compiler, "launch", self.launch)

    def launch(self, kernel, results, *arguments, **options):
        dtypes = tuple(str(array.dtype) for array in (*arguments, *results))
        traced = compiler.trace(kernel, dtypes, self.target)

        def again(context, outputs, *operands):
            arguments, found = jax.tree.map(np.asarray, operands)
            if self.side:
                found = run_fenced(traced, self.target, arguments, found, self.side)
                self.fenced_results += found
            for output, array in zip(outputs, found, strict=True):
                np.asarray(output)[...] = array

        # `jax.pure_callback` copies its arguments on XLA's pool, and so hangs on a single core.
        found = self._launch(kernel, results, *arguments, **options)
        return buffer_callback(again, list(results))(arguments, found)


@dataclasses.dataclass
class Case:
    """Steps in a row, on an input of `shape`.

    Attributes:
        steps: Functions of the value so far and of their parameters.
        parameters: The shapes of each step's.
        suits: Which algorithms the case can be judged with.
    """

    shape: tuple
    dtype: str
    steps: list = dataclasses.field(default_factory=list)
    parameters: list = dataclasses.field(default_factory=list)
    sums: bool = False
    prepared: bool = False
    suits: Callable = lambda algorithm: True

    def add(self, function, *shapes, **options):
        self.steps.append(functools.partial(function, **options))
        self.parameters.append(shapes)
        return self

    def __call__(self, x, *parameters):
        x, given = fusion.defer(x), iter(parameters)
        for step, shapes in zip(self.steps, self.parameters, strict=True):
            x = step(x, *(next(given) for _ in shapes))
        x, *sums = fusion.with_sums(x) if self.sums else [x]
        return [fusion.computed(x), *sums]

    def shapes(self):
        shapes = [jax.ShapeDtypeStruct(s, "float32") for own in self.parameters for s in own]
        return [jax.ShapeDtypeStruct(self.shape, self.dtype), *shapes]

    def results(self):
        with ops.plain_definitions():
            return jax.eval_shape(lambda *arguments: self(*arguments), *self.shapes())


def force_plans(patch, seed, suits):
    """Draws plans in place of the quickest ones, and returns the list of those drawn."""
    drawn = []

    def of_some_kind(draw, options, kind):
        kinds = {}
        for option in options:
            kinds.setdefault(kind(option), []).append(option)
        return draw.choice(kinds[draw.choice(sorted(kinds))])

    @functools.cache
    def choose(problem, *, passes, **_):
        draw = random.Random(f"{seed} {passes}")
        algorithms = filter(suits, planning.algorithms(problem))
        algorithm = of_some_kind(draw, algorithms, lambda a: (a.down[1:], a.across[1:], a.dtype))
        schedules = sorted(planning.schedules(algorithm, backward=passes > 0), key=repr)
        schedule = of_some_kind(
            draw, schedules, lambda s: (s.together, s.group > 1, min(s.bands.count, 3))
        )
        drawn.append((algorithm, schedule))
        return algorithm, schedule

    def without_products(problem):
        draw, batch = random.Random(seed), problem.input[0]
        rows = ops.pooled_size(problem.output[1], problem.window, problem.pool_stride)
        parts = -(-batch // draw.randint(1, batch))
        return Schedule(planning.cut(problem, draw.randint(1, rows)), parts=parts)

    patch.setattr(planning, "choose", choose)
    patch.setattr(planning, "without_products", without_products)
    return drawn


def with_gradients(case, wanted, arguments, pulls):
    function, chosen = lowering._of_some(case, arguments, wanted)
    results, back = jax.vjp(function, *chosen)
    return [*results, *back(pulls)]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual.astype(float) - expected) / (np.linalg.norm(expected) or 1)


def check(patch, case, seed, target, *, forced=True):
    """Asserts all that a kernel promises, and returns its largest relative error."""
    print(case, target.lanes, "lanes")
    rng, harness = np.random.default_rng(seed), Harness(patch, target)
    drawn = force_plans(patch, seed, case.suits) if forced else []

    def values(like, scale=1.0):
        numbers = scale * rng.standard_normal(like.shape, np.float32)
        return numbers.astype(case.dtype).astype(like.dtype)

    x, *parameters = case.shapes()
    arguments = [values(x), *(values(p, math.prod(p.shape[:-1]) ** -0.5) for p in parameters)]
    pulls = [values(result) for result in case.results()]
    wanted = [True] * len(arguments)
    if parameters and seed % 5 > 2:  # as in a first layer, or in a frozen one
        wanted[seed % 5 - 3] = False

    @jax.jit
    def fast(arguments, pulls):
        if not case.prepared:
            return with_gradients(case, wanted, arguments, pulls)
        with lowering.preparing_weights():
            return case(*arguments)

    def run(side, arguments=arguments, pulls=pulls):
        harness.side = side
        return jax.device_get(fast(arguments, pulls))

    actual = run(None)
    print(*((a.down, a.across, a.dtype, schedule) for a, schedule in drawn), wanted, sep="\n")
    for side in "start", "end":
        for again, first in zip(run(side), actual, strict=True):
            assert again.tobytes() == first.tobytes()
    # That includes unused lanes of what is saved for the gradient, which `jax_debug_nans` sees.
    stray = [array.shape for array in harness.fenced_results if np.isnan(array).any()]
    assert harness.fenced_results and not stray, stray

    with jax.enable_x64(True), ops.plain_definitions():
        wide = jax.tree.map(lambda array: array.astype(float), (arguments, pulls))
        plain = functools.partial(with_gradients, case, wanted)
        plain = (lambda arguments, _: case(*arguments)) if case.prepared else plain
        expected = jax.device_get(jax.jit(plain, compiler_options=QUICK_TO_COMPILE)(*wide))
    like = [*pulls, *(a for a, w in zip(arguments, wanted, strict=True) if w and not case.prepared)]
    assert [array.dtype for array in actual] == [array.dtype for array in like]
    errors = [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
    # In bfloat16, each further step may round once more.
    roundings = 1 if case.dtype == "float32" else len(case.steps) + case.sums
    assert all(error <= BOUNDS[case.dtype] * roundings for error in errors), errors

    by_example = len(pulls) + (wanted[0] and not case.prepared)
    for poison in np.nan, np.inf:
        x, pull, example = arguments[0].copy(), pulls[0].copy(), rng.integers(case.shape[0])
        x[example], pull[example] = poison, poison
        poisoned = run(None, [x, *arguments[1:]], [pull, *pulls[1:]])
        for found, clean in zip(poisoned[:by_example], actual, strict=False):
            assert np.delete(found, example, 0).tobytes() == np.delete(clean, example, 0).tobytes()
        if np.isnan(poison):
            assert np.isnan(poisoned[0][example].astype(float)).any()
    return max(errors)


QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}
CHANNELS = [1, 2, 3, 5, 8, 15, 16, 17, 24, 33, 50, 70]


def stochastic_pool(x, **options):
    return ops.stochastic_pool(KEY, x, **options)


POOLS = [ops.max_pool, ops.average_pool, ops.weighted_pool, stochastic_pool]


def convolution(draw, dtype, *, depthwise=False):
    sizes = draw.choice([(3, 3), (5, 5), (1, 1), *[(draw.randint(1, 9), draw.randint(1, 9))] * 3])
    stride, dilation = draw.choice([1, 1, 1, 2, 2, 3, 4]), draw.choice([1, 1, 1, 1, 2, 3])
    padding, groups = draw.choice([0, 0, 1, 2, 4]), draw.choice([1, 1, 1, 2, 3])
    inputs, outputs = draw.choice([*CHANNELS, 131]), draw.choice([*CHANNELS, 131])
    if depthwise:
        groups, inputs, outputs = max(2, inputs), 1, 1
    spans = ((size - 1) * dilation + 1 - 2 * padding for size in sizes)
    # Each image reaches the first window that is not all padding.
    sides = [max(span, stride * dilation) + draw.randint(0, 13) for span in spans]
    case = Case((draw.choice([1, 2, 3, 5, 7, 11]), *sides, groups * inputs), dtype)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return case.add(ops.convolve, (*sizes, inputs, groups * outputs), **options)


def pointwise(draw, dtype, _):
    inputs, outputs = draw.choices([*CHANNELS, 128, 131], k=2)
    sides = draw.choice([1, 2, 5, 11]), draw.randint(1, 13), draw.randint(1, 13)
    return Case((*sides, inputs), dtype).add(ops.convolve, (1, 1, inputs, outputs))


def add_pool(draw, case, pool):
    window = draw.choice([1, 2, 2, 3, 3, 4])
    case.add(pool, window=window, stride=draw.choice([window, window, 1, 2, 3]))


def add_pixel_steps(draw, case, count, kinds):
    for kind in draw.choices(kinds, k=count):
        channels = case.results()[0].shape[-1:]
        if kind is ops.response_norm:
            size, beta = draw.choice([1, 2, 3, 5, 9, 37]), draw.choice([0.25, 0.5, 0.75, 1, 1.5])
            case.add(kind, size=size, sum_alpha=0.1, beta=beta, offset=draw.choice([1, 2]))
        elif kind is layer_norm:
            case.add(kind, channels, channels, epsilon=0.1)
        elif kind is ops.maxout:
            case.add(
                kind, pieces=draw.choice([n for n in (2, 3, 5) if channels[0] % n == 0] or [1])
            )
        else:
            case.add(
                kind, *[channels] * {affine.add_bias: 1, affine.scale_and_shift: 2}.get(kind, 0)
            )


SMOOTH = [affine.add_bias, affine.scale_and_shift, ops.response_norm, layer_norm]
SMOOTH += [ops.scaled_tanh, ops.sigmoid, ops.gelu, ops.exact_gelu]


def with_epilogue(draw, case, pool):
    """Rounding to bfloat16 can tip a choice, so there one only follows exact products."""
    if case.dtype == "float32" or pool in (None, ops.average_pool):
        kinds = SMOOTH + [ops.relu, ops.maxout] * 2 * (case.dtype == "float32")
        add_pixel_steps(draw, case, draw.randint(pool is None, 3), kinds)
    else:
        kinds, case.suits = SMOOTH, lambda a: a.points == 1 or a.dtype == "float32"
        add_pixel_steps(draw, case, draw.randint(0, 1), [affine.add_bias])
        add_pixel_steps(draw, case, draw.randint(0, 1), [ops.relu])
    if pool:
        add_pool(draw, case, pool)
        add_pixel_steps(draw, case, draw.randint(0, 2), kinds)
    case.sums = draw.random() < 0.3
    return case


def block(draw, dtype, pool):
    case = with_epilogue(draw, convolution(draw, dtype, depthwise=draw.random() < 0.2), pool)
    case.prepared = draw.random() < 0.15
    return case


def without_convolution(draw, dtype, pool):
    sides = (draw.randint(1, 12), draw.randint(1, 12)) if pool or draw.random() < 0.5 else ()
    case = with_epilogue(
        draw, Case((draw.randint(1, 19), *sides, draw.choice(CHANNELS)), dtype), pool
    )
    case.sums = case.sums or not pool  # activations alone are left to XLA
    return case


def product(draw, dtype, _):
    rows, depth, width = (draw.choice([*CHANNELS, 129, 257, 300, 531]) for _ in range(3))
    kind = draw.choice(["plain", "plain", "stack", "prepared"])
    if kind == "stack":
        multiply = functools.partial(fusion.apply, MatrixProduct())
        return Case((3, rows, depth), dtype).add(multiply, (3, depth, width))
    shape = draw.choice([(rows, depth), (rows, depth), (3, 5, depth), (2, 3, 5, depth)])
    case = Case(shape, dtype, prepared=kind == "prepared").add(ops.dense, (depth, width))
    add_pixel_steps(draw, case, 2 * case.prepared, SMOOTH)
    return case


def masked_product(draw, *_):
    groups, step = draw.randint(1, 3), _MaskedProduct(draw.choice([2**15, 2**16, 3 << 14, 52429]))
    depth, width = (draw.choice([*CHANNELS, 257, 300]) for _ in range(2))

    def multiply(x, kernel):
        return fusion.apply(step, x, kernel, step.seeds(KEY, groups))

    return Case((groups, step.group, depth), "float32").add(multiply, (depth, width))


KINDS = {
    "convolution": (lambda draw, dtype, _: convolution(draw, dtype), 16),
    "depthwise": (lambda draw, dtype, _: convolution(draw, dtype, depthwise=True), 4),
    "pointwise": (pointwise, 8),
    "block": (block, 10),
    "without_convolution": (without_convolution, 10),
    "product": (product, 8),
    "masked_product": (masked_product, 4),
}
"""How to draw a case, and how many seeds to run."""


def drawn_case(kind, seed):
    """A case and the name of its processor. Types, pools and processors take turns."""
    dtype, pool = ["float32", "bfloat16"][(seed + seed // 4) % 2], [*POOLS, None][seed % 5]
    # Only the host can have products of bfloat16, so it gets more of that type.
    name = "host" if dtype == "bfloat16" and seed % 3 == 0 else PROCESSORS[seed % 4]
    return KINDS[kind][0](random.Random(f"{kind} {seed}"), dtype, pool), name


@pytest.mark.parametrize(
    ("kind", "seed"), [(kind, seed) for kind, (_, seeds) in KINDS.items() for seed in range(seeds)]
)
def test_a_kernel_equals_its_definition_and_keeps_to_its_memory(monkeypatch, kind, seed):
    case, name = drawn_case(kind, seed)
    check(monkeypatch, case, seed, processor_called(name))


PLANS = {
    "several bands in a group": lambda s: s.bands.count > 2 and s.group > 1 and not s.together,
    "several parts, or none": lambda s: s.bands.count > 1 and s.group == 1 and s.parts != 2,
    "all threads on a group": lambda s: s.together and s.group > 1 and s.bands.count > 1,
}


@pytest.mark.parametrize(
    ("plan", "transformed"), [(plan, way) for plan in PLANS for way in (False, True)]
)
def test_each_kind_of_plan_is_right(monkeypatch, plan, transformed):
    """Random draws might miss a kind."""
    schedules = planning.schedules
    monkeypatch.setattr(
        planning, "schedules", lambda *a, **k: filter(PLANS[plan], schedules(*a, **k))
    )
    case = Case((7, 13, 6, 18), "float32", suits=lambda a: (a.points > 1) == transformed)
    case.add(ops.convolve, (3, 3, 18, 70), padding=1).add(affine.add_bias, (70,))
    check(monkeypatch, case.add(ops.max_pool, window=3, stride=2), 0, processor.host())


@pytest.mark.parametrize("kind", [*SMOOTH, ops.relu, ops.maxout], ids=lambda kind: kind.__name__)
def test_each_pixel_step_is_right(monkeypatch, kind):
    """A new JAX may write its gradient with a primitive that has no instruction yet."""
    case = Case((3, 2, 3, 18), "float32", sums=True)
    add_pixel_steps(random.Random(0), case, 1, [kind])
    check(monkeypatch, case, 0, processor.host())


@pytest.mark.parametrize(
    ("name", "dtype", "rows", "depth", "width"),
    [
        ("avx2", "float32", 131, 531, 123),
        ("avx2", "bfloat16", 259, 67, 520),
        ("host", "bfloat16", 77, 601, 192),
        ("4 lanes", "float32", 2, 2, 3),
        ("host", "float32", 24, 40, 1),
    ],
)
def test_a_product_keeps_to_the_arrays_that_it_uses_in_place(
    monkeypatch, name, dtype, rows, depth, width
):
    monkeypatch.setattr(matmul, "_SMALLEST_IN_PLACE", 0)
    case = Case((rows, depth), dtype).add(ops.dense, (depth, width))
    check(monkeypatch, case, 0, processor_called(name))


@pytest.mark.parametrize(
    ("name", "dtype", "batch", "depth", "width"),
    [("avx2", "float32", 131, 259, 281), ("host", "bfloat16", 7, 67, 1001)],
)
def test_a_fused_update_keeps_to_its_memory(monkeypatch, name, dtype, batch, depth, width):
    harness, rng = Harness(monkeypatch, processor_called(name)), np.random.default_rng(0)
    x, g = (rng.standard_normal((batch, n)).astype(dtype) for n in (depth, width))
    weights, momentum = rng.standard_normal((2, depth, width), "f4")

    def step(state, x, g):
        (gradient,) = jax.vjp(functools.partial(ops.dense, x), state[0])[1](g)
        momentum = 0.9 * state[1] + gradient
        return state[0] - 0.1 * momentum, momentum

    expected = 0.9 * momentum + x.astype(float).T @ g.astype(float)
    fused = jax.jit(functools.partial(fusion.fusing_updates, step))
    for harness.side in None, "start", "end":
        found = jax.device_get(fused((weights, momentum), x, g))
        assert relative_error(found[0], weights - 0.1 * expected) < BOUNDS["float32"]
        assert relative_error(found[1], expected) < BOUNDS["float32"]
    assert [array.shape for array in harness.fenced_results].count((depth, width)) == 4


def test_rows_between_a_pools_windows_are_saved_too(monkeypatch):
    case = Case((2, 12, 6, 3), "float32").add(ops.convolve, (1, 1, 3, 5)).add(ops.scaled_tanh)
    check(monkeypatch, case.add(ops.average_pool, window=2, stride=3), 0, processor.host())


def test_kernels_compile_for_arm(monkeypatch):
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        arm = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this llvmlite has no code generator for ARM")
    target, texts = Processor("neoverse-n1", "+neon", 4, 32), []

    def launch(kernel, results, *arguments):
        dtypes = [str(array.dtype) for array in (*arguments, *results)]
        texts.append(compiler.trace(kernel, dtypes, target).text)
        return [jnp.zeros(result.shape, result.dtype) for result in results]

    monkeypatch.setattr(processor, "host", lambda: target)
    monkeypatch.setattr(compiler, "launch", launch)
    for kind, seed in [*((kind, 0) for kind in KINDS), *(("block", seed) for seed in range(1, 5))]:
        case, _ = drawn_case(kind, seed)
        everything = functools.partial(with_gradients, case, [True] * len(case.shapes()))
        jax.jit(everything).lower(case.shapes(), case.results())
    with tracing.module(target) as module:
        runtime.trace_runtime(2)
    machine = arm.create_target_machine(target.name, target.features, opt=2)
    assert len(texts) > 2 * len(KINDS)
    for text in *texts, str(module):
        assert compiler.machine_code(text, machine)[18] == 183  # ELF's number for AArch64
