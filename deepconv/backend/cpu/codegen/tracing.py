"""Traces Python into LLVM's intermediate language: integers, loops, branches and functions.

A kernel is a Python function that runs once, when it is compiled. Arithmetic on an `Int` writes an
instruction, and `for i in loop(n)` writes a loop whose body is traced one time.
"""

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

from deepconv.backend.cpu.codegen.processor import Processor

_ATTRIBUTES = 'noinline nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


@dataclasses.dataclass
class Module:
    """The functions that have been traced so far, and the one that is being traced."""

    processor: Processor
    parts: dict[Hashable, str] = dataclasses.field(default_factory=dict)
    subroutines: dict[Hashable, str] = dataclasses.field(default_factory=dict)
    lines: list[str] = dataclasses.field(default_factory=list)
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def __str__(self) -> str:
        return "\n".join(self.parts.values())


_module: contextvars.ContextVar[Module] = contextvars.ContextVar("module")


@contextlib.contextmanager
def module(processor: Processor) -> Iterator[Module]:
    """Collects what is traced inside it."""
    token = _module.set(Module(processor))
    try:
        yield _module.get()
    finally:
        _module.reset(token)


def target() -> Processor:
    """The processor that is being traced for."""
    return _module.get().processor


@contextlib.contextmanager
def side_by_side(vectors: int) -> Iterator[None]:
    """Makes vectors so many times as long. LLVM then repeats each instruction for their parts."""
    current, own = _module.get(), target()
    current.processor = dataclasses.replace(own, lanes=own.lanes * vectors)
    yield
    current.processor = own


def statement(text: str) -> None:
    _module.get().lines.append(text)


def expression(text: str) -> str:
    """Writes an instruction, and returns the name of its result."""
    current = _module.get()
    name = f"%v{next(current.numbers)}"
    current.lines.append(f"{name} = {text}")
    return name


def define(text: str) -> None:
    """Adds a declaration or a global variable to the module, once."""
    _module.get().parts[text] = text


class Value:
    """The result of an instruction."""

    def __init__(self, type_: str, name: str) -> None:
        self.type, self.name = type_, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth in Python; use `when` or `select`")

    def named(self, name: str) -> Self:
        """A value of the same kind, which is the result `name`."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), name=name)
        return twin


class Int(Value):
    """A signed 64-bit integer. Division is for values that are not negative."""

    def __init__(self, name: str) -> None:
        super().__init__("i64", name)

    def _with(self, instruction: str, other: "Index") -> "Int":
        return Int(expression(f"{instruction} {self}, {traced(other).name}"))

    def _compare(self, test: str, other: "Index") -> "Condition":
        return Condition("i1", expression(f"icmp {test} {self}, {traced(other).name}"))

    def __add__(self, other: "Index") -> "Int":
        return self if isinstance(other, int) and other == 0 else self._with("add nsw", other)

    def __mul__(self, other: "Index") -> "Int":
        return self if isinstance(other, int) and other == 1 else self._with("mul nsw", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Index") -> "Int":
        return self._with("sub nsw", other)

    def __rsub__(self, other: int) -> "Int":
        return traced(other) - self

    def __floordiv__(self, other: "Index") -> "Int":
        return self._with("udiv", other)

    def __mod__(self, other: "Index") -> "Int":
        return self._with("urem", other)

    def __lt__(self, other: "Index") -> "Condition":
        return self._compare("slt", other)

    def __gt__(self, other: "Index") -> "Condition":
        return self._compare("sgt", other)

    def __le__(self, other: "Index") -> "Condition":
        return self._compare("sle", other)

    def __ge__(self, other: "Index") -> "Condition":
        return self._compare("sge", other)

    def equals(self, other: "Index") -> "Condition":
        return self._compare("eq", other)

    def differs(self, other: "Index") -> "Condition":
        return self._compare("ne", other)


class Condition(Value):
    """The result of comparing integers."""

    def __and__(self, other: "Test") -> "Condition":
        return self.named(expression(f"and {self}, {traced(other).name}"))

    __rand__ = __and__


Index = Int | int
Test = Condition | bool


def traced(value: Any) -> Any:
    """A Python integer or truth value as a constant. Traced values stay as they are."""
    if isinstance(value, Value):
        return value
    return Condition("i1", str(value).lower()) if isinstance(value, bool) else Int(str(int(value)))


def select(test: Any, yes: Any, no: Any) -> Any:
    """`yes if test else no`, for values of any one kind."""
    if isinstance(test, bool):
        return yes if test else no
    yes = traced(yes)
    return yes.named(expression(f"select {test}, {yes}, {traced(no)}"))


def least(a: Index, b: Index) -> Any:
    return select(a < b, a, b)


class Variable:
    """A value that a loop or a branch can change. LLVM keeps it in a register."""

    def __init__(self, first: Any) -> None:
        self._like, current = traced(first), _module.get()
        self._place = f"%v{next(current.numbers)}"
        current.lines.insert(0, f"{self._place} = alloca {self._like.type}")
        self.value = first

    @property
    def value(self) -> Any:
        return self._like.named(expression(f"load {self._like.type}, ptr {self._place}"))

    @value.setter
    def value(self, new: Any) -> None:
        statement(f"store {traced(new)}, ptr {self._place}")


def _labels(count: int) -> list[str]:
    return [f"b{next(_module.get().numbers)}" for _ in range(count)]


def when(test: Test) -> Iterator[None]:
    """`for _ in when(test):` is `if test:`. A test that is known in Python writes no branch."""
    if isinstance(test, bool):
        yield from [None] * test
        return
    body, end = _labels(2)
    statement(f"br {test}, label %{body}, label %{end}\n{body}:")
    yield
    statement(f"br label %{end}\n{end}:")


def repeat_while(test: Callable[[], Condition]) -> Iterator[None]:
    """`for _ in repeat_while(lambda: test):` is `while test:`."""
    head, body, end = _labels(3)
    statement(f"br label %{head}\n{head}:")
    statement(f"br {test()}, label %{body}, label %{end}\n{body}:")
    yield
    statement(f"br label %{head}\n{end}:")


def loop(stop: Index, step: int = 1, *, start: Index = 0, unroll: int = 1) -> Iterator[Any]:
    """`range(start, stop, step)`. Up to `unroll` turns are written out, with Python's integers."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= unroll * step:
        yield from range(start, stop, step)
        return
    counter = Variable(start)
    for _ in repeat_while(lambda: counter.value < stop):
        now = counter.value
        yield now
        counter.value = now + step


@contextlib.contextmanager
def function(name: str, like: Sequence[Value], *, exported: bool = True) -> Iterator[list[Any]]:
    """Defines a function with arguments of the kinds `like`. Without `leave`, it returns 0."""
    current = _module.get()
    outer, current.lines = current.lines, []
    arguments = [each.named(f"%a{number}") for number, each in enumerate(like)]
    yield arguments
    head = f"{'' if exported else 'internal '}i64 @{name}({', '.join(map(str, arguments))})"
    body = "\n".join(current.lines)
    current.parts[name] = f"define {head} {_ATTRIBUTES} {{\n{body}\nret i64 0\n}}"
    current.lines = outer


def leave(result: Index) -> None:
    """Returns from the function."""
    statement(f"ret {traced(result)}\n{_labels(1)[0]}:")


def call(
    callee: str, *arguments: Any, returns: str = "i64", declare: bool = True, flags: str = ""
) -> str:
    """Calls an intrinsic of LLVM's or a C function, and returns the name of its result."""
    values = [traced(argument) for argument in arguments]
    if declare:
        define(f"declare {returns} {callee}({', '.join(value.type for value in values)})")
    text = f"call {flags} {returns} {callee}({', '.join(map(str, values))})"
    if returns != "void":
        return expression(text)
    statement(text)
    return ""


def subroutine(key: Hashable, body: Callable[..., None], *arguments: Any) -> None:
    """Calls `body(*arguments)` as a function of its own, which is traced once for each `key`.

    Its inner loop then has all the registers to itself. It may close over no traced value.
    """
    current, values = _module.get(), [traced(argument) for argument in arguments]
    if key not in current.subroutines:
        current.subroutines[key] = f"f{next(current.numbers)}"
        with function(current.subroutines[key], values, exported=False) as parameters:
            body(*parameters)
    call(f"@{current.subroutines[key]}", *values, declare=False)
