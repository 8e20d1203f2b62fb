"""How kernels are compiled, cached and given threads."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[np.float32]
Indices = NDArray[np.int64]

_SOURCES = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))

# Sums may be reordered, but a NaN or an infinity must stay one.
compiled: Any = partial(numba.njit, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


def dense(dimensions: int) -> Any:
    """In a signature, a contiguous fp32 array."""
    return numba.types.Array(numba.float32, dimensions, "C")


def kernel(*arguments: Any, parallel: bool = False) -> Callable[[Any], Any]:
    """Compile a function for arguments of these types and no others, and keep it on disk."""

    def build(function: Any, cache: bool) -> Any:
        # Only `prange` is to start threads, and no array expression.
        kinds = dict.fromkeys(("comprehension", "inplace_binop", "numpy", "reduction", "setitem"), False)
        return compiled(numba.void(*arguments), cache=cache, parallel=parallel and kinds)(function)

    def decorate(function: Any) -> Any:
        use_torchs_threads()
        # The cache goes by this name, and would miss a change to what the kernel calls in other files.
        function.__qualname__ += f"_{_SOURCES:x}"
        try:
            return build(function, cache=True)
        except (RuntimeError, OSError):  # No folder can be written, or its disk is full.
            return build(function, cache=False)

    return decorate


def use_torchs_threads() -> int:
    """Call this before a parallel kernel. It returns the number of threads."""
    wanted = torch.get_num_threads()
    numba.set_num_threads(threads := min(wanted, numba.config.NUMBA_NUM_THREADS))
    # The two share OpenMP, whose thread count Numba overwrites when it starts.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads
