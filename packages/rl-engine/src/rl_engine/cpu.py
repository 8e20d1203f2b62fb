"""The fastest matrix products on CPU, and process-wide settings for the memory that CPU work takes."""

import ctypes
import math
import os
import platform
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rl_engine import kernels

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
CACHED_KERNELS = 32
# A model with no matrix of this size would lose more by loading Numba than it gains.
LARGE = 1 << 16
# Up to here, oneDNN spends more on laying a weight out than it gains.
FEW_ROWS = 64


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so that each step would fault gigabytes in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        # Other threads, as in a Ray actor, have 64 MiB heaps. Only a pad that large keeps the empty ones.
        mallopt(_M_TOP_PAD, 64 << 20)


def empty(shape: Sequence[int]) -> Tensor:
    """fp32 from plain `malloc`. torch's `posix_memalign` leaves holes that the same size no longer fits."""
    size = math.prod(shape)
    room = torch.from_numpy(np.empty(size + 64, np.float32))
    skip = -room.data_ptr() % 64 // 4
    return room[skip : skip + size].view(shape)


@cache
def onednn_is_ready() -> bool:
    # oneDNN and torch each keep a kernel of up to megabytes for every shape, and each batch brings new ones.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(CACHED_KERNELS))
    return torch.backends.mkldnn.is_available()


def _kernels_pay(matrix: Tensor) -> bool:
    plain = matrix.is_cpu and matrix.dtype == torch.float32 and matrix.is_contiguous()
    return plain and matrix.numel() >= LARGE and kernels.suit([matrix.shape[1]])


def _by_kernel(name: str, *tensors: Tensor) -> None:
    from rl_engine.kernels import compiling, products

    # `numpy()` forbids resizing a tensor's storage, which FSDP2 does. So it is called on an alias.
    arrays = [torch.from_dlpack(each.detach()).numpy() for each in tensors]
    getattr(products, name)(*arrays, compiling.use_torchs_threads())


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` by the fastest kernel, on any device. The result is detached, so it may change in place."""
    if not (x.is_cpu and x.dtype == torch.float32 and onednn_is_ready()):
        return F.linear(x, weight, bias).detach()
    if x.shape[:-1].numel() > FEW_ROWS or not _kernels_pay(weight):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "").detach()
    out = x.new_zeros(*x.shape[:-1], len(weight))
    _by_kernel("add_projection", out.view(-1, len(weight)), x.reshape(-1, x.shape[-1]).contiguous(), weight)
    return out if bias is None else out.add_(bias)


def add_product(out: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`out.addmm_(x, y)` without a gradient. Not by oneDNN, which would copy a transposed `x`."""
    if not (out.is_contiguous() and (_kernels_pay(out) or _kernels_pay(y)) and kernels.beat_mkl()):
        return out.addmm_(x, y)
    _by_kernel("add_large_product", out, x, y.contiguous())
    return out
