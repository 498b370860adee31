"""Vectors as wide as the processor's, and the memory that they are loaded from."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from deepconv.backend.cpu.codegen.tracing import (
    Index,
    Int,
    Value,
    Variable,
    call,
    expression,
    loop,
    select,
    statement,
    target,
    traced,
    when,
)

_ELEMENTS = {"float32": "float", "bfloat16": "i16", "uint8": "i8", "uint32": "i32"}
BYTES = {"float32": 4, "bfloat16": 2, "uint8": 1, "uint32": 4}
CACHE_LINE = 64


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Vector(Value):
    """Lanes of one of LLVM's types. The operators are for "float"."""

    def __init__(self, element: str, name: str, count: int = 0) -> None:
        self.element, self.count = element, count or target().lanes
        super().__init__(f"<{self.count} x {element}>", name)

    def named(self, name: str) -> Any:
        return Vector(self.element, name, self.count)

    def apply(self, instruction: str, other: Any) -> "Vector":
        """One of LLVM's instructions with two operands, of which `other` may be a number."""
        name = expression(f"{instruction} {self}, {full(other, self.element).name}")
        return Vector("i1", name) if "cmp" in instruction else self.named(name)

    def convert(self, instruction: str, element: str, count: int = 0) -> "Vector":
        result = Vector(element, "", count)
        return result.named(expression(f"{instruction} {self} to {result.type}"))

    def intrinsic(self, name: str, *others: Any) -> "Vector":
        operands = [full(other) for other in others]
        return self.named(
            call(f"@llvm.{name}.v{self.count}f32", self, *operands, returns=self.type)
        )

    def __add__(self, other: Any) -> "Vector":
        return self.apply("fadd contract", other)

    def __sub__(self, other: Any) -> "Vector":
        return self.apply("fsub contract", other)

    def __mul__(self, other: Any) -> "Vector":
        return self.apply("fmul contract", other)

    def __truediv__(self, other: Any) -> "Vector":
        return self.apply("fdiv", other)

    def plus_product(self, a: "Vector", b: Any) -> "Vector":
        """`self + a * b` in one instruction."""
        return a.intrinsic("fma", b, self)

    def summed(self) -> "Vector":
        """The sum of the lanes, in every lane."""
        total = self
        for bit in range(self.count.bit_length() - 1):
            total += shuffle(total, total, [lane ^ 1 << bit for lane in range(self.count)])
        return total

    def first(self, count: Index | None) -> "Vector":
        """The first `count` lanes, and zeros after them."""
        if count is None or (isinstance(count, int) and count >= self.count):
            return self
        return select(_mask(count), self, full(0, self.element))


def full(value: Any, element: str = "float") -> Vector:
    """A vector with `value` in every lane. A vector stays as it is."""
    if isinstance(value, Vector):
        return value
    if isinstance(value, Int):
        scalar = Value("i32", expression(f"trunc {value} to i32"))
        integers = _spread(scalar)
        return integers.convert("sitofp", "float") if element == "float" else integers
    if element == "float":
        text = "0x" + struct.pack(">d", float(np.float32(value))).hex()
    else:
        text = str(bool(value)).lower() if element == "i1" else str(int(value))
    return Vector(element, f"splat ({element} {text})")


def _spread(scalar: Value) -> Vector:
    one = Vector(scalar.type, "poison")
    one = one.named(expression(f"insertelement {one}, {scalar}, i32 0"))
    return shuffle(one, one, [0] * one.count)


def _integers(values: Sequence[int]) -> Vector:
    return Vector("i32", f"<{', '.join(f'i32 {value}' for value in values)}>", len(values))


def lane_numbers() -> Vector:
    return _integers(range(target().lanes))


def _mask(count: Index) -> Vector:
    return lane_numbers().apply("icmp slt", count)


def shuffle(a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
    """The given `lanes` of `a` followed by `b`."""
    return Vector(a.element, expression(f"shufflevector {a}, {b}, {_integers(lanes)}"), len(lanes))


def zipped(a: Vector, b: Vector, first: int, count: int) -> Vector:
    """`a[first], b[first], a[first + 1], ...`, from `count` lanes of each."""
    return shuffle(a, b, [i + half for i in range(first, first + count) for half in (0, a.count)])


def transposed(rows: list[Vector]) -> list[Vector]:
    """The columns of a square of vectors."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        rows = [zipped(rows[i], rows[i + half], at, half) for i in range(half) for at in (0, half)]
    return rows


def to_bfloat16(x: Vector) -> Vector:
    """The bits of `x` rounded to the nearest bfloat16. Such bits stay as they are."""
    if x.element == "i16":
        return x
    if target().multiplies_bfloat16:
        name = call("@llvm.x86.avx512bf16.cvtneps2bf16.512", x, returns="<16 x bfloat>")
        return Vector("bfloat", name).convert("bitcast", "i16")
    bits = x.convert("bitcast", "i32")
    odd = bits.apply("lshr", 16).apply("and", 1)
    rounded = bits.apply("add", odd).apply("add", 0x7FFF).apply("lshr", 16)
    return select(x.apply("fcmp uno", x), full(0x7FC0, "i32"), rounded).convert("trunc", "i16")


class Pointer(Value):
    """An address in an array of `dtype`. bfloat16 is loaded as float32, and uint8 as uint32."""

    def __init__(self, name: str, dtype: str) -> None:
        super().__init__("ptr", name)
        self.dtype = dtype

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and offset == 0:
            return self
        element = _ELEMENTS[self.dtype]
        return self.named(expression(f"getelementptr {element}, {self}, {traced(offset)}"))

    def view(self, dtype: str) -> "Pointer":
        return Pointer(self.name, dtype)

    def __getitem__(self, offset: Index) -> Vector:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Vector) -> None:
        (self + offset).store(value)

    def load(self, count: Index | None = None) -> Vector:
        """A vector. With a `count`, no more values than that are read, and the rest are 0."""
        raw = self.load_raw(count)
        if self.dtype == "bfloat16":
            return raw.convert("zext", "i32").apply("shl", 16).convert("bitcast", "float")
        return raw.convert("zext", "i32") if self.dtype == "uint8" else raw

    def load_raw(self, count: Index | None = None) -> Vector:
        """As `load`, without widening."""
        zeros = full(0, _ELEMENTS[self.dtype])
        if count is None or (isinstance(count, int) and count >= zeros.count):
            return zeros.named(expression(f"load {zeros.type}, {self}, align 1"))
        result = Variable(zeros)
        for _ in when(count >= zeros.count):
            result.value = self.load_raw()
        for _ in when(count < zeros.count):
            operands = self, Value("i32", "1"), _mask(count), zeros
            result.value = zeros.named(call(self._masked("load"), *operands, returns=zeros.type))
        return result.value

    def store(self, value: Vector, count: Index | None = None) -> None:
        """Writes a vector, or no more than `count` of its values."""
        if self.dtype == "bfloat16":
            value = to_bfloat16(value)
        elif self.dtype == "uint8":
            value = value.convert("trunc", "i8")
        for _ in when(count is None or count >= value.count):
            statement(f"store {value}, {self}, align 1")
        if count is None:
            return
        for _ in when(count < value.count):
            operands = value, self, Value("i32", "1"), _mask(count)
            call(self._masked("store"), *operands, returns="void")

    def broadcast(self) -> Vector:
        """The one 32-bit value at this address, in every lane."""
        element = _ELEMENTS[self.dtype]
        return _spread(Value(element, expression(f"load {element}, {self}, align 1")))

    def prefetch(self, *, level: int = 2) -> None:
        """Asks for this line in that level of the cache. It cannot fault."""
        hints = (Value("i32", str(hint)) for hint in (0, 4 - level, 1))
        call("@llvm.prefetch.p0", self, *hints, returns="void")

    def _masked(self, action: str) -> str:
        element = _ELEMENTS[self.dtype].replace("float", "f32")
        return f"@llvm.masked.{action}.v{target().lanes}{element}.p0"


def remaining(total: Index, offset: Index) -> Index | None:
    """The `count` for the vector at `offset` in `total` values; None if all vectors are whole."""
    return None if isinstance(total, int) and total % target().lanes == 0 else total - offset


def copy(to: Pointer, source: Pointer, count: int, *, add: bool = False) -> None:
    """Copies or adds exactly `count` values."""
    lanes = target().lanes

    def one(at: Index, some: int | None) -> None:
        value = (source + at).load(some)
        (to + at).store((to + at).load(some) + value if add else value, some)

    for at in loop(count - count % lanes, lanes):
        one(at, None)
    if count % lanes:
        one(count - count % lanes, count % lanes)


def fill(to: Pointer, count: Index, value: float = 0) -> None:
    """Sets `count` values, and more up to a whole vector."""
    for at in loop(count, target().lanes):
        to[at] = full(value)


def prefetch(first: Pointer, count: int) -> None:
    """Asks for the first of `count` values: as many as can be on their way while work goes on."""
    step = CACHE_LINE // BYTES[first.dtype]
    for at in loop(min(count, 48 * step), step, unroll=4):
        (first + at).prefetch()
