"""Holds every library to AVX2, so that a newer processor stands in for one without bfloat16."""

import os

# YNNPACK picks its kernels by the real processor and has no limit, so XLA must do without it.
_YNNPACK = "--xla_cpu_experimental_ynn_fusion_type"
_XLA = {"--xla_cpu_max_isa": "AVX2", _YNNPACK: ""}


def variables() -> dict[str, str]:
    """What to add to the environment before JAX opens its device and PyTorch is imported."""
    others = [w for w in os.environ.get("XLA_FLAGS", "").split() if w.split("=")[0] not in _XLA]
    return {
        "XLA_FLAGS": " ".join([*others, *map("=".join, _XLA.items())]),
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        # Inductor's vectors follow ATen's, but its C++ compiler and its cache keys do not.
        "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3 -mtune=native",
    }


def for_side(environment: dict[str, str], side: str) -> dict[str, str]:
    """A baseline may take all its products from YNNPACK, so it keeps them, at their full width."""
    if side != "baseline" or "XLA_FLAGS" not in environment:
        return environment
    flags = [word for word in environment["XLA_FLAGS"].split() if word != f"{_YNNPACK}="]
    return environment | {"XLA_FLAGS": " ".join(flags)}
