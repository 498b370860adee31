"""The processor that kernels are compiled for."""

import dataclasses
import functools
import importlib.util
import os
import platform
import re
import sys

_SYSTEMS = {("linux", "x86_64"), ("linux", "aarch64")}
_AVX2 = "+avx,+avx2,+bmi,+bmi2,+fma"


@dataclasses.dataclass(frozen=True)
class Processor:
    """What a kernel may assume.

    Attributes:
        name: LLVM's name for it.
        features: LLVM's list of its instruction sets.
        lanes: The float32 values in a vector; 0 if kernels cannot use its vectors.
        registers: How many vectors fit in registers.
        multiplies_bfloat16: Whether one instruction multiplies twice as many bfloat16 values.
    """

    name: str
    features: str
    lanes: int
    registers: int
    multiplies_bfloat16: bool = False


def obstacle() -> str | None:
    """Why no kernel can run on this machine, if none can."""
    if (sys.platform, platform.machine()) not in _SYSTEMS:
        return f"they are untested on {sys.platform} with {platform.machine()}"
    if importlib.util.find_spec("llvmlite") is None:
        return "llvmlite is not installed"
    return None if host().lanes else "they need a processor with AVX2 and FMA"


@functools.cache
def host() -> Processor:
    """This machine's processor, held to AVX2 where `--xla_cpu_max_isa` holds XLA to it."""
    from llvmlite import binding

    name = binding.get_host_cpu_name()
    if platform.machine() == "aarch64":  # which always has NEON
        return Processor(name, "+neon", lanes=4, registers=32)
    has = binding.get_host_cpu_features()
    limit = re.search(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
    most = limit[1].upper() if limit else "AMX"
    if has.get("avx512bw") and has.get("avx512vl") and most.startswith(("AVX512", "AMX")):
        bfloat16 = has.get("avx512bf16", False) and most.startswith(("AVX512_BF16", "AMX"))
        return Processor(name, has.flatten(), 16, 32, bfloat16)
    return Processor("x86-64-v3", _AVX2, 8 if has.get("avx2") and has.get("fma") else 0, 16)
