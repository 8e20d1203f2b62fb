"""fp32 kernels for x86 CPUs, which Numba compiles. Only the submodules pay for importing Numba."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec

import torch

MULTIPLE = 64
"""The kernels have no code for the end of a row that does not fill their widest value, `simd.WIDTH`."""


@cache
def _can_run() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and find_spec("numba") is not None


def suit(sizes: Iterable[int]) -> bool:
    """Whether the kernels run on this machine, on vectors of these sizes."""
    return not any(size % MULTIPLE for size in sizes) and _can_run()


def beat_mkl() -> bool:
    """Whether they multiply large matrices faster than MKL, as on AMD's CPUs with AVX-512."""
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_f") and cpu.get("sse4a"))  # Only AMD has SSE4a.
