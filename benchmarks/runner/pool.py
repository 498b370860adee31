"""Worker processes, which import and compile side by side but are timed alone."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks import ROOT
from benchmarks.cases import Case
from benchmarks.runner import avx2
from benchmarks.sides.job import Variant
from deepconv import host
from deepconv.backend.cpu.codegen import processor

CORES = host.core_count()
KINDS = "cpu", "cpu-float32", "cpu-avx2", "gpu"
"""Each kind of processor has a file of results."""


def kind_of(device: str, *, held: bool) -> str:
    """Which of `KINDS` this machine's device is: "cpu" multiplies bfloat16."""
    if device == "cpu" and held:
        return "cpu-avx2"
    return "cpu-float32" if device == "cpu" and not processor.host().multiplies_bfloat16 else device


class Worker:
    """A side's process, and what has been measured of it."""

    def __init__(self, variant: Variant, checkout: Path) -> None:
        self.variant, self._checkout = variant, checkout
        self.rates: list[float] = []
        self.others: list[float] = []  # the share of the CPU that other programs took in each turn
        self.facts: dict[str, Any] = {}
        self.turn_seconds = 0.0
        self.alive = False
        self._process: Any = None
        self._log: Any = None

    def start(self, environment: dict[str, str]) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = psutil.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=self._checkout,
            env=environment,
        )
        self.alive = True

    def ask(self, request: Any, deadline: float) -> dict[str, Any] | None:
        """The reply, or None if the worker failed or ran out of time, which `facts` then says."""
        if not self.alive:
            return None
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), json.dumps(request).encode() + b"\n")
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            answered = selector.select(min(max(0, deadline - time.monotonic()), 86_400))
        if answered and (line := self._process.stdout.readline()):
            return json.loads(line)
        if answered:
            self._log.seek(0)
            text = self._log.read().replace(sys.prefix, "").replace(f"{self._checkout}/", "")
            self.facts["failed"] = text.strip()[-1500:] or "killed"
        else:
            self.facts["unfinished"] = True
        end([self])
        return None

    def turn(self, seconds: float, deadline: float) -> None:
        began = time.monotonic()
        if reply := self.ask(seconds, deadline):
            self.rates.append(reply["rate"])
            self.others.append(reply["others"])
            self.facts["peak_megabytes"] = round(reply["peak"] / 1e6)
        self.turn_seconds = time.monotonic() - began

    def send(self, number: signal.Signals) -> None:
        """Signals the process, and the compilers that it has started."""
        family = [self._process] if self.alive else []
        with contextlib.suppress(psutil.NoSuchProcess):  # any of them may have just ended
            family += [child for process in family for child in process.children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def reap(self) -> None:
        self.alive = False
        self._process.wait()
        self._process.stdin.close()
        self._process.stdout.close()
        self._log.close()


def end(workers: Iterable[Worker]) -> None:
    """Kills the workers, and waits until they have given back the device."""
    living = [worker for worker in workers if worker.alive]
    for worker in living:
        worker.send(signal.SIGKILL)
    for worker in living:
        worker.reap()


class Pool:
    """Builds at most `jobs` workers at a time.

    Attributes:
        deadline: The `time.monotonic()` at which everything stops.
        last_build: The earlier one at which builds are given up, to time what is ready.
        held: Whether every worker is held to AVX2.
        float32_only: Whether bfloat16 is left out, as it is where a CPU would have to emulate it.
        checkouts: Where deepconv, and the baseline if there is one, run from.
    """

    def __init__(
        self,
        device: str,
        jobs: int,
        seconds: float,
        *,
        held: bool = False,
        baseline: Path | None = None,
    ) -> None:
        self.device, self.jobs, self.held = device, jobs, held
        self.float32_only = kind_of(device, held=held) in ("cpu-float32", "cpu-avx2")
        self.checkouts = {"deepconv": ROOT} | ({"baseline": baseline} if baseline else {})
        self.deadline = time.monotonic() + seconds
        self.last_build = self.deadline - min(20, seconds / 8)
        self.environment = os.environ | {
            "JAX_PLATFORMS": "cuda" if device == "gpu" else "cpu",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TORCHINDUCTOR_COMPILE_THREADS": str(max(1, CORES // jobs)),
            # Or each worker would import PyTorch again for every instruction set that it probes.
            "TORCHINDUCTOR_VEC_ISA_OK": "1",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONSAFEPATH": "",  # a worker imports from its own checkout
        }
        self.environment |= avx2.variables() if held else {}
        self._slots, self._timing = threading.Semaphore(jobs), threading.RLock()
        self._workers: list[Worker] = []
        self._building: set[Worker] = set()
        self._pauses: list[tuple[float, float]] = []

    def start(self, variant: Variant) -> Worker:
        """A new worker; or, once builds are given up, one that is unfinished and not alive."""
        worker = Worker(variant, self.checkouts.get(variant.side, ROOT))
        if time.monotonic() <= self.last_build:
            worker.start(avx2.for_side(self.environment, variant.side))
            self._workers.append(worker)
        else:
            worker.facts["unfinished"] = True
        return worker

    def build(self, case: Case, variant: Variant) -> Worker:
        """Starts a worker, and waits until it has compiled its job."""
        # In its own checkout, the baseline is deepconv.
        asked = vars(variant) | ({"side": "deepconv"} if variant.side == "baseline" else {})
        request = case.plain() | {"variant": asked, "device": self.device}
        with self._slots:
            with self._timing:
                self._building.add(worker := self.start(variant))
            reply = worker.ask(request, self.last_build)
            self._building.discard(worker)
        if reply:
            began, ended = reply.pop("began"), reply.pop("ended")
            paused = sum(max(0, min(ended, b) - max(began, a)) for a, b in self._pauses)
            worker.facts |= reply | {"compile_seconds": round(ended - began - paused, 2)}
        return worker

    @contextlib.contextmanager
    def alone(self) -> Iterator[list[Worker]]:
        """Suspends the builds. Workers put on the yielded list end before the next timing."""
        with self._timing:
            finished: list[Worker] = []
            paused, began = self._building.copy(), time.monotonic()
            for worker in paused:
                worker.send(signal.SIGSTOP)
            try:
                yield finished
            finally:
                self._pauses.append((began, time.monotonic()))
                for worker in paused:
                    worker.send(signal.SIGCONT)
                end(finished)

    def stop(self) -> None:
        """Kills every worker, and starts no more."""
        self.deadline = self.last_build = 0
        for worker in self._workers:
            worker.send(signal.SIGKILL)
