"""Holds every library to AVX2, so that a newer processor stands in for one without bfloat16."""

import os

HELP = "hold both sides to AVX2, in float32"
# YNNPACK picks its kernels by the real processor and has no limit, so XLA must do without it.
_XLA = {"--xla_cpu_max_isa": "AVX2", "--xla_cpu_experimental_ynn_fusion_type": ""}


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
