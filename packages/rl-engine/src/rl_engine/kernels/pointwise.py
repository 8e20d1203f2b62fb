"""What a decoder layer does between its products. Plain loops, which Numba vectorises."""

import math

import numpy as np
from numba import f8

from rl_engine.kernels.compiling import Array, compiled, dense, kernel

f32 = np.float32
# Below this, exp() gives 0: it makes no difference to a sum, and numbers near the smallest are slow.
_LOWEST = f32(-60)
_LOG2_E = f32(1 / math.log(2))
# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH = f32(355 / 512)
_LN2_LOW = f32(math.log(2) - 355 / 512)
_TAYLOR = tuple(f32(1 / math.factorial(n)) for n in reversed(range(8)))


@compiled(fastmath={"contract"})
def exp(x: f32) -> f32:
    """For x <= 0. The C library's cannot be vectorised."""
    if x < _LOWEST:
        return f32(0)
    power = np.rint(x * _LOG2_E)
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = f32(0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@compiled
def softmax(x: Array, scale: f32) -> None:
    """Of x * scale, in place."""
    peak, total = x[0], f32(0)
    for i in range(len(x)):
        peak = max(peak, x[i])
    for i in range(len(x)):
        x[i] = exp((x[i] - peak) * scale)
        total += x[i]
    for i in range(len(x)):
        x[i] *= f32(1) / total


@kernel(dense(2), dense(2), dense(1), f8)
def rms_norm(out: Array, x: Array, gain: Array, eps: float) -> None:
    for row in range(len(x)):
        squares = f32(0)
        for i in range(len(gain)):
            squares += x[row, i] * x[row, i]
        scale = f32(1 / math.sqrt(squares / len(gain) + eps))
        for i in range(len(gain)):
            out[row, i] = x[row, i] * scale * gain[i]


@kernel(dense(2), dense(2), dense(2))
def rotate(x: Array, cos: Array, sin: Array) -> None:
    """The rotary embedding of every head, in place."""
    half = cos.shape[1] // 2
    for row in range(len(x)):
        for head in range(0, x.shape[1], 2 * half):
            low, high = x[row, head : head + half], x[row, head + half : head + 2 * half]
            for i in range(half):
                c, s = cos[row, i], sin[row, i]
                low[i], high[i] = low[i] * c - high[i] * s, high[i] * c + low[i] * s


@kernel(dense(2), dense(2))
def swiglu(gate: Array, up: Array) -> None:
    """up *= silu(gate)"""
    for row in range(len(gate)):
        for i in range(gate.shape[1]):
            x = gate[row, i]
            small = exp(-abs(x))
            up[row, i] *= x * (small if x < 0 else f32(1)) / (f32(1) + small)
