"""A value of several vector registers, for Numba: its own vectoriser gives up on a loop that prefetches.

Matrices are fp32, with the values of a row side by side. Nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

# Four sums of this size, and their operands, fit in the registers.
PARTS, LANES = (4, 16) if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else (2, 8)
WIDTH = PARTS * LANES

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_PART, _WHOLE = ir.VectorType(_FLOAT, LANES), ir.VectorType(_FLOAT, WIDTH)


class _Wide(types.Type):
    pass


_WIDE = _Wide("wide")
register_model(_Wide)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WHOLE))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    row = cgutils.pointer_add(
        builder, matrix.data, builder.mul(args[1], builder.extract_value(matrix.strides, 0))
    )
    return builder.bitcast(builder.gep(row, [args[2]]), to.as_pointer())


def _lanes(builder: Any, first: Any, second: Any, chosen: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(chosen))(list(chosen)))


@intrinsic
def along(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + WIDTH]"""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, _WHOLE), align=4)

    return _WIDE(matrix, types.intp, types.intp), build


@intrinsic
def down(_: Any, matrix: Any, row: Any, column: Any, step: Any) -> Any:
    """LANES values from each of PARTS rows, which lie `step` apart. A step of 0 repeats the first."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts, row = [], args[1]
        for _ in range(PARTS):
            pointer = _pointer(context, builder, signature, (args[0], row, args[2]), _PART)
            parts.append(builder.load(pointer, align=4))
            row = builder.add(row, args[3])
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [_lanes(builder, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)]
        return parts[0]

    return _WIDE(matrix, types.intp, types.intp, types.intp), build


@intrinsic
def add_to(_: Any, matrix: Any, row: Any, column: Any, wide: Any) -> Any:
    """matrix[row, column : column + WIDTH] += wide"""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, signature, args, _WHOLE)
        builder.store(builder.fadd(builder.load(pointer, align=4), args[3]), pointer, align=4)

    return types.void(matrix, types.intp, types.intp, wide), build


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """The value in every lane."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        one = builder.insert_element(_WHOLE(ir.Undefined), args[0], _INT(0))
        return _lanes(builder, one, one, [0] * WIDTH)

    return _WIDE(types.float32), build


@intrinsic
def fma(_: Any, first: Any, second: Any, so_far: Any) -> Any:
    """first * second + so_far"""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(*args[:2], flags=["contract"]), args[2], flags=["contract"])

    return _WIDE(first, second, so_far), build


@intrinsic
def totals(_: Any, wide: Any) -> Any:
    """The sum of each part."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums = args[0]
        while (size := sums.type.count) > PARTS:
            sums = builder.fadd(*(_lanes(builder, sums, sums, range(odd, size, 2)) for odd in (0, 1)))
        return cgutils.pack_array(builder, [builder.extract_element(sums, _INT(i)) for i in range(PARTS)])

    return types.UniTuple(types.float32, PARTS)(wide), build


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring a value into the second-level cache. It may lie outside the matrix."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT(0), _INT(2), _INT(1)])

    return types.void(matrix, types.intp, types.intp), build
