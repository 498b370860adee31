"""Chooses an algorithm and a schedule from a convolution's shapes, by estimating their cycles.

Nothing is timed, and the number of cores is not asked, so a machine always gives the same bits.
"""

import functools
import itertools
import math
from collections.abc import Iterator

from deepconv.backend.cpu import winograd
from deepconv.backend.cpu.products import even_size
from deepconv.backend.cpu.shapes import Algorithm, Axis, Bands, Problem, Schedule
from deepconv.backend.steps import pooled_size

_MOST_ERROR_GROWTH = {"float32": 66.0, "bfloat16": 3.05}
"""These keep the relative error under 2e-5 in float32, and under 2**-7 in bfloat16."""
_FINALISTS = 5
_PARTS = 2, 4, 8, 16, 32
_LONGEST_PIECE = 5

# A typical core. Only rough ratios matter.
_OWN_CACHE, _SHARED_CACHE = 800_000, 12_000_000
_STREAMED_BYTES_PER_CYCLE, _SCATTERED_BYTES_PER_CYCLE = 50, 19
_BAND_CYCLES, _MATRIX_CYCLES, _BARRIER_CYCLES = 200, 20, 5000
_POINT_CYCLES = {0: 0.8, 1: 1.4, 2: 3.3}
"""To move one vector through a transform of no, one or two axes."""
_PIXEL_CYCLES = 6
"""For a vector of the output, in the steps that follow the convolution."""


@functools.lru_cache(maxsize=1024)
def choose(problem: Problem, *, passes: int, prepared: bool = False) -> tuple[Algorithm, Schedule]:
    """The quickest plan.

    Args:
        problem: The shapes.
        passes: 0 for the forward pass; otherwise how many of the two gradients are wanted.
        prepared: Whether the weights are transformed once, and not in every call.
    """
    rows = problem.output[1]

    def rough(algorithm: Algorithm) -> float:
        tiles = problem.input[0] * math.prod(algorithm.tiles(rows))
        each = _moving(algorithm, passes) + _multiplying(algorithm, passes)
        return tiles * each + _weights_cycles(algorithm, passes, prepared)

    plans = (
        (algorithm, schedule)
        for algorithm in sorted(algorithms(problem), key=rough)[:_FINALISTS]
        for schedule in schedules(algorithm, backward=passes > 0)
    )
    return min(plans, key=lambda plan: cycles(plan[0], plan[1], passes, prepared))


def algorithms(problem: Problem) -> Iterator[Algorithm]:
    """Every algorithm that is accurate enough."""
    narrow = problem.dtype == "bfloat16" and problem.processor.multiplies_bfloat16
    downs, acrosses = (_axes(problem, axis) for axis in (0, 1))
    for down, across in itertools.product(downs, acrosses):
        growth = winograd.error_growth(*down[:2]) * winograd.error_growth(*across[:2])
        for dtype in ["float32", "bfloat16"][: 1 + narrow]:
            if growth <= _MOST_ERROR_GROWTH[dtype] and (down.size > 1 or across.size == 1):
                yield Algorithm(problem, down, across, dtype)


def _axes(problem: Problem, axis: int) -> list[Axis]:
    taps, stride = problem.kernel[axis], problem.step.stride
    axes, length = [Axis(1, 1, taps)], -(-taps // stride)
    if length > 1 and problem.step.dilation == 1:
        # A piece's input is transformed apart, which pays only where it fills the vectors.
        wide = problem.kernel[2] >= problem.processor.lanes
        for pieces in sorted({1, -(-length // _LONGEST_PIECE) if wide else 1}):
            size = -(-length // pieces)
            most = min(winograd.MOST_POINTS - size + 1, problem.output[1 + axis])
            axes += [Axis(outputs, size, stride, pieces) for outputs in range(2, most + 1)]
    return axes


def cut(problem: Problem, pooled_rows: int) -> Bands:
    """Bands that each give so many rows after the pool."""
    rows, window, stride = problem.output[1], problem.window, problem.pool_stride
    count = -(-pooled_size(rows, window, stride) // pooled_rows)
    # Rows between windows count too: the backward pass may cut elsewhere, and read what they saved.
    tall = (pooled_rows - 1) * stride + max(window, stride)
    return Bands(count, min(rows, tall), pooled_rows * stride)


def schedules(algorithm: Algorithm, *, backward: bool) -> Iterator[Schedule]:
    problem = algorithm.problem
    batch, pooled = problem.input[0], pooled_size(problem.output[1], *problem[-2:])
    heights = {-(-pooled // count) for count in (1, 2, 3, 4, 6, 8)} | {1, 2, 3, 4, 6, 8, 12, 16}
    for bands in (cut(problem, height) for height in sorted(heights) if height <= pooled):
        tiles = math.prod(algorithm.tiles(bands.rows))
        sizes = sorted({max(1, wanted // tiles) for wanted in (1, 12, 24, 48, 96, 192, 384, 768)})
        for parts in sorted({min(batch, n) for n in _PARTS}) if backward else [1]:
            parts = -(-batch // (images := -(-batch // parts)))
            for group in {even_size(images * bands.count, size) for size in sizes}:
                yield Schedule(bands, group, False, parts)
        # In the backward pass, two bands of one image must not add to its gradient at once.
        most = batch if backward else batch * bands.count
        for group in {even_size(most, size) for size in sizes}:
            yield Schedule(bands, group, True)


def without_products(problem: Problem) -> Schedule:
    """For a kernel that only reads its band a few times."""
    batch, _, width, channels = problem.input
    rows = max(1, _OWN_CACHE // 8 // (4 * width * channels * problem.step.stride))
    pooled = pooled_size(problem.output[1], problem.window, problem.pool_stride)
    wanted = max(rows // problem.pool_stride, problem.kernel[0], problem.window - 1)
    return Schedule(cut(problem, even_size(pooled, wanted)), parts=-(-batch // -(-batch // 16)))


def least_cycles(problem: Problem, *, convolves: bool) -> float:
    """Roughly what a pass takes, to tell whether it is worth a second thread."""
    weights = math.prod(problem.kernel) * convolves
    vectors = math.prod(problem.output[:3]) * -(-problem.output[3] // problem.processor.lanes)
    return vectors * (_PIXEL_CYCLES + weights / problem.output[3] / 4) + weights / 8


def cycles(algorithm: Algorithm, schedule: Schedule, passes: int, prepared: bool) -> float:
    """An estimate of the whole call, summed over its threads."""
    problem, (bands, group, together, parts) = algorithm.problem, schedule
    a, batch, lanes = algorithm, problem.input[0], problem.processor.lanes
    tiles = math.prod(a.tiles(bands.rows))
    height = a.width.height(group * tiles)
    pixel_vectors = bands.rows * problem.output[2] * a.width.vectors * problem.step.groups
    band = _BAND_CYCLES + tiles * _moving(a, passes) + pixel_vectors * _PIXEL_CYCLES
    starved = max(1, 10 / (height * a.width.widest))  # too few sums to hide their latency
    products = -(-group * tiles // height) * height * _multiplying(a, passes) * starved
    products += a.matrices * a.width.blocks * _MATRIX_CYCLES * max(1, passes)

    inputs = a.depth.padded * (4 // a.per_word + 4 * (passes > 1 and a.per_word > 1))
    work = group * tiles * a.matrices * (inputs + 4 * a.width.padded)
    if group > 1 and work > max(2 * _SHARED_CACHE, _weights_bytes(a, 0)):
        return math.inf  # the little that a larger group gains is not worth its memory
    own = 4 * lanes * pixel_vectors * (a.points > 1)
    weights = _weights_bytes(a, passes)
    sums = 4 * a.matrices * a.depth.count * a.width.padded * (passes > 0)
    spilled = _excess(work + own + min(weights + sums, _OWN_CACHE / 2), _OWN_CACHE)
    spilled = max(spilled, 0.6 * together) + 2 * _excess(work * (2 - together), _SHARED_CACHE)
    band += (
        2 * spilled * (work / group + own * _excess(own, _OWN_CACHE)) / _SCATTERED_BYTES_PER_CYCLE
    )
    streamed = _excess(work + own + (weights + sums) / (1 + together), _OWN_CACHE)
    streamed += 5 * _excess(weights + sums * (2 - together), 1.5 * _SHARED_CACHE)
    products += (streamed + 0.2) * (weights + 2 * sums) / _STREAMED_BYTES_PER_CYCLE

    once = _weights_cycles(a, passes, prepared) + parts * 2 * sums / _SCATTERED_BYTES_PER_CYCLE
    count = batch * bands.count
    if together:
        pieces = a.matrices * a.width.blocks
        each = _spread(group) * band + _spread(pieces) * products / pieces + 3 * _BARRIER_CYCLES
        return once + -(-count // group) * each
    each = group * band + products
    if passes:
        busy = _spread(parts) + 0.01 * (_PARTS[-1] - parts)  # more cores can use more parts
        return once + busy * -(-(-(-batch // parts) * bands.count) // group) * each
    return once + _spread(-(-count // group)) * each


def _multiplying(a: Algorithm, passes: int) -> float:
    """For one tile, at two instructions a cycle."""
    forward, back = a.words(a.depth) * a.width.vectors, a.words(a.width) * a.depth.vectors
    pairing = (a.depth.vectors + a.width.vectors) * 2 * (a.per_word - 1) * (passes > 0)
    stores = 2 * (a.width.vectors if passes == 0 else a.depth.vectors * (passes - 1))
    return a.matrices * (forward + back * (passes > 1) + pairing + stores) / 2


def _moving(a: Algorithm, passes: int) -> float:
    """The transforms of one tile."""
    each = _POINT_CYCLES[(a.down.size > 1) + (a.across.size > 1)]
    inputs = a.depth.count // a.run * -(-a.run // a.problem.processor.lanes)
    outputs = a.width.vectors * (a.points > 1) * 0.8
    return a.matrices * each * (inputs * (2.3 if passes > 1 else 1) + outputs)


def _weights_bytes(a: Algorithm, passes: int) -> int:
    return 4 * a.matrices * a.words(a.depth) * a.width.padded * (passes != 1)


def _weights_cycles(a: Algorithm, passes: int, prepared: bool) -> float:
    """Prepared weights are only read. Others are written first, and so is their gradient."""
    size = 4 * a.matrices * a.depth.count * a.width.padded
    if prepared:
        return _weights_bytes(a, passes) / _SCATTERED_BYTES_PER_CYCLE
    return max(1, passes) * size / 10


def _spread(tasks: int) -> float:
    """What so many equal tasks cost, with the time that threads wait for the last."""
    return 0.95 * 2 * -(-tasks // 2) + 0.05 * 8 * -(-tasks // 8)


def _excess(size: float, cache: float) -> float:
    """The share of `size` bytes, read over and over, that misses the cache."""
    return min(1, max(0, 1.5 * (1 - cache / max(size, 1))))
