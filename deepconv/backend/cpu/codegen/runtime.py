"""The handler that XLA calls: it finds a kernel and working memory, and starts XLA's threads.

The offsets are those of `xla/ffi/api/c_api.h` in jaxlib, whose structures only grow at their ends.
All their fields that matter here are 64-bit words.
"""

import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any

from deepconv.backend.cpu.codegen import tracing
from deepconv.backend.cpu.codegen.tracing import (
    Condition,
    Index,
    Int,
    Variable,
    loop,
    repeat_while,
    traced,
    when,
)
from deepconv.backend.cpu.codegen.vectors import BYTES, CACHE_LINE, Pointer, round_up

_API_VERSION = 0, 3
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT = 1, 2, 3
_FRAME_ARGUMENTS, _FRAME_RESULTS = 7, 12  # each has a count, types and buffers
_FRAME_ATTRIBUTES, _SCALAR_VALUE = 20, 1
_EXTENSION_METADATA, _METADATA_VERSION, _METADATA_TRAITS = 3, 3, 4
_BUFFER_TYPE, _BUFFER_DATA, _BUFFER_RANK, _BUFFER_DIMENSIONS = 2, 3, 4, 5
_TYPE_BYTES = {11: 4, 16: 2}  # float32 and bfloat16
_ERROR_CREATE, _ERROR_DESTROY, _SCHEDULE, _COUNT_THREADS = 6, 8, 17, 18
_NOT_FOUND, _RESOURCE_EXHAUSTED = 5, 8

# A job's words. The two busy counters have a cache line each.
_NEXT_TASK, _TASKS_DONE, _USERS, _NEXT_WORKER, _WORK, _MEMORY, _SHARED, _PRIVATE, BUFFERS = (
    0,
    16,
    *range(32, 39),
)
_ARENAS = _BUCKETS = 1024
_PAGE, _HUGE_PAGE, _ADVISE_HUGE_PAGES = mmap.PAGESIZE, 1 << 21, 14
_SPINS = 20_000
_EMPTY, _WAITING, _MAILBOX_BYTES = 0, 1, 128
_MONOTONIC_CLOCK = 1
_SHORT_JOB, _LINGER_AFTER_SHORT, _LINGER_AFTER_LONG = 200_000, 100_000, 5_000  # nanoseconds
_CYCLES_FOR_A_THREAD = 20_000
_WORD = Int("")


def _address(base: Int, word: Index) -> str:
    return "ptr " + tracing.expression(f"inttoptr {base + word * 8} to ptr")


def _read(base: Int, word: Index) -> Int:
    return Int(tracing.expression(f"load atomic i64, {_address(base, word)} acquire, align 8"))


def _write(base: Int, word: Index, value: Index) -> None:
    tracing.statement(f"store atomic {traced(value)}, {_address(base, word)} release, align 8")


def _atomic(action: str, base: Int, word: Index, value: int) -> Int:
    """Changes a word, and returns what it held."""
    return Int(
        tracing.expression(f"atomicrmw {action} {_address(base, word)}, i64 {value} seq_cst")
    )


def _c(name: str, *arguments: Index) -> Int:
    return Int(tracing.call(f"@{name}", *arguments))


def _indirect(function: Int, *arguments: Index) -> Int:
    callee = tracing.expression(f"inttoptr {function} to ptr")
    return Int(tracing.call(callee, *arguments, declare=False))


def _symbol(name: str) -> Int:
    return Int(tracing.expression(f"ptrtoint ptr {name} to i64"))


def _wait_for(job: Int, tasks: Index) -> None:
    spins = Variable(0)
    for _ in repeat_while(lambda: _read(job, _TASKS_DONE) < tasks):
        spins.value += 1
        for _ in when(spins.value > _SPINS):  # the other thread has probably lost its core
            _c("sched_yield")


class Memory:
    """Working memory, which is dealt out while a kernel is traced."""

    def __init__(self, base: Int) -> None:
        self._base = Pointer(tracing.expression(f"inttoptr {base} to ptr"), "uint8")
        self.size = 0

    def take(self, *shape: int, dtype: str = "float32") -> Pointer:
        """An array that holds anything, with room for one more vector after it."""
        start = self.size
        self.size += round_up(math.prod(shape) * BYTES[dtype], CACHE_LINE) + CACHE_LINE
        return (self._base + start).view(dtype)


class Team:
    """The threads that run a kernel. Each runs all of it, but memory is touched only in `share`.

    Attributes:
        shared: Memory that all the threads see.
        private: Memory of one thread's own.
        width: The most tasks that can run at once.
        cycles: About how long all the work takes, if a kernel says so. A short one stays on one
            thread.
    """

    def __init__(self, job: Int, shared: Int, private: Int) -> None:
        self._job, self.shared, self.private, self.width = job, Memory(shared), Memory(private), 1
        self.cycles = math.inf
        self._ticket, self._passed = Variable(_atomic("add", job, _NEXT_TASK, 1)), Variable(0)

    def buffer(self, number: int, dtype: str) -> Pointer:
        """An argument or, after those, a result."""
        data = _read(self._job, BUFFERS + number)
        return Pointer(tracing.expression(f"inttoptr {data} to ptr"), dtype)

    def share(self, count: int) -> Iterator[Any]:
        """A loop whose turns go to whichever thread is free, once all earlier loops have ended.

        Turns are handed out in order, so a thread that starts late, or never, holds up nothing.
        """
        self.width, first = max(self.width, count), self._passed.value
        for _ in repeat_while(lambda: self._ticket.value < first + count):
            _wait_for(self._job, first)
            yield self._ticket.value - first
            _atomic("add", self._job, _TASKS_DONE, 1)
            self._ticket.value = _atomic("add", self._job, _NEXT_TASK, 1)
        self._passed.value = first + count

    @property
    def tasks(self) -> Int:
        return self._passed.value

    @property
    def threads(self) -> int:
        """The most threads that the work traced so far is worth."""
        return int(max(1, min(self.width, self.cycles / _CYCLES_FOR_A_THREAD)))


def trace_runtime(cores: int) -> None:
    """Traces `handler`, and `add_kernel(key, work, shared bytes, private bytes, threads)`.

    All kernels share the handler, and a call names its kernel by the attribute `key`. So XLA can
    compile a program whose kernels are not ready yet.
    """
    with tracing.function("add_kernel", [_WORD] * 5) as fields:
        entry, bucket = _c("calloc", 1 + len(fields), 8), _bucket(fields[0])
        for word, value in enumerate([_read(bucket, 0), *fields]):
            _write(entry, word, value)
        _write(bucket, 0, entry)
    with tracing.function("join", [_WORD], exported=False) as (job,):
        memory, worker = _read(job, _MEMORY), _atomic("add", job, _NEXT_WORKER, 1)
        private = memory + _read(job, _SHARED) + worker * _read(job, _PRIVATE)
        tracing.leave(_indirect(_read(job, _WORK), job, memory, private))
    with tracing.function("help", [_WORD], exported=False) as (job,):
        _help(cores, job)
    with tracing.function("handler", [_WORD]) as (frame,):
        _dispatch(cores, frame)


def _bucket(key: Int) -> Int:
    """The head of a linked list in the hash table of kernels. An entry starts with its link."""
    tracing.define(f"@kernels = internal global [{_BUCKETS} x i64] zeroinitializer")
    return _symbol("@kernels") + key % _BUCKETS * 8


def _dispatch(cores: int, frame: Int) -> None:
    extension, context = _read(frame, _FRAME_EXTENSION), _read(frame, _FRAME_CONTEXT)
    request = _symbol(tracing.expression("alloca [8 x i64]"))

    def ask(service: int, *fields: Index) -> Int:
        for word, field in enumerate([16 + 8 * len(fields), 0, *fields]):
            _write(request, word, field)
        return _indirect(_read(_read(frame, _FRAME_API), service), request)

    def fail(code: int, text: str) -> None:
        name = f"@message{code}"
        tracing.define(f'{name} = internal constant [{len(text) + 1} x i8] c"{text}\\00"')
        tracing.leave(ask(_ERROR_CREATE, _symbol(name), code))

    for _ in when(extension > 0):  # XLA only asks for the version
        metadata = _read(extension, _EXTENSION_METADATA)
        _write(metadata, _METADATA_VERSION, _API_VERSION[0] | _API_VERSION[1] << 32)
        tracing.statement(f"store i32 0, {_address(metadata, _METADATA_TRAITS)}")
        tracing.leave(0)
    key = _read(_read(_read(_read(frame, _FRAME_ATTRIBUTES), 0), _SCALAR_VALUE), 0)
    entry = Variable(_bucket(key))

    def is_another() -> Condition:
        entry.value = _read(entry.value, 0)
        for _ in when(entry.value.equals(0)):
            fail(_NOT_FOUND, "deepconv: a CPU kernel of this program has not been compiled here")
        return _read(entry.value, 1).differs(key)

    for _ in repeat_while(is_another):
        pass
    work, shared, private, width = (_read(entry.value, word) for word in range(2, 6))
    _write(request, 7, 1)
    for _ in when(width > 1):
        error = ask(_COUNT_THREADS, context, request + 56)
        for _ in when(error > 0):  # there is no pool
            ask(_ERROR_DESTROY, error)
    workers = tracing.least(tracing.least(_read(request, 7), width), cores)
    arena = _claim_arena(shared + workers * private)
    for _ in when(_read(arena, 1).equals(0)):
        _write(arena, 0, 0)
        advice = "use a smaller batch or smaller images"
        fail(_RESOURCE_EXHAUSTED, f"deepconv: out of memory in a CPU kernel; {advice}")
    inputs, outputs = _read(frame, _FRAME_ARGUMENTS), _read(frame, _FRAME_RESULTS)
    # The job outlives this call if a helper starts late, so its last user frees it.
    job = _c("calloc", BUFFERS + inputs + outputs, 8)
    words = {_USERS: workers, _WORK: work, _SHARED: shared, _PRIVATE: private}
    for word, value in (words | {_MEMORY: _read(arena, 1)}).items():
        _write(job, word, value)
    for field, first in (_FRAME_ARGUMENTS, 0), (_FRAME_RESULTS, inputs):
        for number in loop(_read(frame, field)):
            buffer = _read(_read(frame, field + 2), number)
            _write(job, BUFFERS + first + number, _read(buffer, _BUFFER_DATA))
    for number in loop(outputs):
        _ask_for_huge_pages(_read(_read(frame, _FRAME_RESULTS + 2), number))
    lacking = Variable(workers - 1)
    for mailbox in _mailboxes(cores, lambda: lacking.value > 0):
        lacking.value -= tracing.select(_swapped(mailbox, _WAITING, job), 1, 0)
    for _ in loop(lacking.value):
        ask(_SCHEDULE, context, _symbol("@help"), job)
    _wait_for(job, Int(tracing.call("@join", job, declare=False)))
    _write(arena, 0, 0)
    _release(job)


def _help(cores: int, first: Int) -> None:
    """Joins a job, and then waits a moment for the next.

    Waking a thread takes longer than a small kernel does. But XLA's own loops are large where the
    kernels are, and then they need this thread.
    """
    job, clock = Variable(first), _symbol(tracing.expression("alloca [2 x i64]"))

    def now() -> Int:
        _c("clock_gettime", _MONOTONIC_CLOCK, clock)
        return _read(clock, 0) * 10**9 + _read(clock, 1)

    for _ in repeat_while(lambda: job.value > 0):
        began = now()
        tracing.call("@join", job.value, declare=False)
        _release(job.value)
        job.value, own = 0, Variable(0)
        for mailbox in _mailboxes(cores, lambda own=own: own.value.equals(0)):
            own.value = tracing.select(_swapped(mailbox, _EMPTY, _WAITING), mailbox, 0)
        for _ in when(own.value > 0):
            end = now()
            end += tracing.select(end - began < _SHORT_JOB, _LINGER_AFTER_SHORT, _LINGER_AFTER_LONG)

            def idle(mailbox: Int = own.value, end: Int = end) -> Condition:
                return _read(mailbox, 0).equals(_WAITING) & (now() < end)

            for _ in repeat_while(idle):
                pass
            posted = _atomic("xchg", own.value, 0, _EMPTY)
            job.value = tracing.select(posted.equals(_WAITING), 0, posted)


def _mailboxes(cores: int, wanted: Callable[..., Condition]) -> Iterator[Int]:
    """A loop, while `wanted`, over words that are each empty, waited on, or hold a job."""
    size = (cores - 1) * _MAILBOX_BYTES
    tracing.define(f"@mailboxes = internal global [{size} x i8] zeroinitializer, align 64")
    at = Variable(0)
    for _ in repeat_while(lambda: (at.value < size) & wanted()):
        yield _symbol("@mailboxes") + at.value
        at.value += _MAILBOX_BYTES


def _swapped(word: Int, old: int, new: Index) -> Condition:
    """Whether the word held `old`, and so now holds `new`."""
    pair = tracing.expression(
        f"cmpxchg {_address(word, 0)}, i64 {old}, {traced(new)} seq_cst seq_cst"
    )
    return Condition("i1", tracing.expression(f"extractvalue {{i64, i1}} {pair}, 1"))


def _ask_for_huge_pages(buffer: Int) -> None:
    """XLA maps its arrays afresh in every call, and small pages take long to fault in.

    NumPy gives the same hint for its own large arrays.
    """
    size, kind = Variable(1), _read(buffer, _BUFFER_TYPE) % 256
    for axis in loop(_read(buffer, _BUFFER_RANK)):
        size.value *= _read(_read(buffer, _BUFFER_DIMENSIONS), axis)
    for code, each in _TYPE_BYTES.items():
        size.value *= tracing.select(kind.equals(code), each, 1)
    for _ in when(size.value >= _HUGE_PAGE):
        first = _read(buffer, _BUFFER_DATA)
        _c("madvise", first - first % _PAGE, size.value + first % _PAGE, _ADVISE_HUGE_PAGES)


def _claim_arena(size: Int) -> Int:
    """The words (in use, address, size) of the first free block of working memory.

    Blocks are kept between calls, since fresh pages would cost more than a small kernel does.
    """
    tracing.define(f"@arenas = internal global [{3 * _ARENAS} x i64] zeroinitializer")
    arenas, number = _symbol("@arenas"), Variable(0)
    for _ in repeat_while(lambda: _atomic("xchg", arenas, number.value * 3, 1) > 0):
        number.value = (number.value + 1) % _ARENAS
    arena = arenas + number.value * 24
    for _ in when(_read(arena, 2) <= size):
        _c("free", _read(arena, 1))
        larger = (size // _HUGE_PAGE + 1) * _HUGE_PAGE
        address = _c("aligned_alloc", _HUGE_PAGE, larger)
        granted = tracing.select(address > 0, larger, 0)
        _c("madvise", address, granted, _ADVISE_HUGE_PAGES)
        _write(arena, 1, address)
        _write(arena, 2, granted)
    return arena


def _release(job: Int) -> None:
    for _ in when(_atomic("add", job, _USERS, -1).equals(1)):
        _c("free", job)
