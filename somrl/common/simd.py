"""SIMD intrinsics for Numba kernels.

Numba's auto-vectoriser keeps accumulators in memory and ends each loop with a scalar remainder,
which dominates the run time on a small map. Each lane rounds the same way at any vector width.

Compared with plain Numba 0.68 (`benchmarks/map_speed.py simd`), the winner search is 2 to 4 times
as fast on the wrapper's ensembles and 1 to 2.4 times on a single map. An online update is about
1.4 times as fast on ensembles, and 1.4 to 1.9 times slower than code specialised for a single map.

Edits to this file do not invalidate cached kernels: delete their `__pycache__` directories.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 8
INT32 = ir.IntType(32)


def get_padded_length(length: int) -> int:
    """Round a row length up to whole vectors, avoiding multiples of 1 KiB (cache set conflicts)."""
    length += -length % LANE_COUNT
    return length if length % 256 else length + 2 * LANE_COUNT


def copy_aligned(array: np.ndarray) -> np.ndarray:
    """Return a float32 copy aligned to 64 bytes, so that no vector load spans two cache lines."""
    buffer = np.empty(array.size + 16, np.float32)
    copy = buffer[-buffer.ctypes.data % 64 // 4 :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


class SimdVector(types.Type):
    """The Numba type of a vector of `count` values of `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"SimdVector({dtype}, {count})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.count))


def _broadcast_scalar(builder: Any, scalar: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, count)(None))


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any, llvm_type: Any) -> Any:
    """Return a pointer to `args[0][args[1]]`, without bounds checks or negative indices."""
    array_type, index_types = signature.args[:2]
    pairs = zip(cgutils.unpack_tuple(builder, args[1]), index_types, strict=True)
    index = [context.cast(builder, *pair, types.intp) for pair in pairs]
    array = context.make_array(array_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, llvm_type.as_pointer())


def _call_llvm(builder: Any, name: str, return_type: Any, args: Any) -> Any:
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load `count` values, starting at `array[index]`. `count` must be a compile-time constant."""
    if array.layout != "C" or not isinstance(count, types.IntegerLiteral):
        return None
    vector_type = SimdVector(array.dtype, count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm_type = context.get_value_type(vector_type)
        pointer = _get_pointer(context, builder, signature, args, llvm_type)
        return builder.load(pointer, align=4, typ=llvm_type)

    return vector_type(array, index, count), codegen


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector`, starting at `array[index]`."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _get_pointer(context, builder, signature, args, args[2].type)
        builder.store(args[2], pointer, align=4)

    return types.none(array, index, vector), codegen


@intrinsic(prefer_literal=True)
def zeros(_: Any, count: Any) -> Any:
    """Return a float32 vector of zeros. `count` must be a compile-time constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector_type = SimdVector(types.float32, count.literal_value)
    return vector_type(count), lambda context, *_: context.get_value_type(vector_type)(None)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` in float32, as a fused multiply-add if the processor has one."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_llvm(builder, f"llvm.fmuladd.v{a.count}f32", args[0].type, args)

    return a(a, b, c), codegen


@intrinsic
def clip(_: Any, vector: Any, limit: Any) -> Any:
    """Clip each lane to `[-limit, limit]`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, high = args[0], _broadcast_scalar(builder, args[1], vector.count)
        for comparison, bound in (">", high), ("<", builder.fneg(high)):
            values = builder.select(builder.fcmp_ordered(comparison, values, bound), bound, values)
        return values

    return vector(vector, vector.dtype), codegen


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the pairwise sum of the lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, stride = args[0], vector.count
        while stride := stride // 2:
            swap = ir.VectorType(INT32, vector.count)([i ^ stride for i in range(vector.count)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, swap))
        return builder.extract_element(sums, INT32(0))

    return vector.dtype(vector), codegen


@intrinsic
def is_all_zero(_: Any, vector: Any) -> Any:
    """Return whether every bit of `vector` is zero."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits_type = ir.IntType(vector.count * vector.dtype.bitwidth)
        return builder.icmp_unsigned("==", builder.bitcast(args[0], bits_type), bits_type(0))

    return types.boolean(vector), codegen


@intrinsic
def argmin(_: Any, array: Any, index: Any) -> Any:
    """Return the index of the first minimum in the row that starts at `array[index]`.

    The row must hold a multiple of `LANE_COUNT` non-negative float32 values. They are compared as
    integers, which is faster and gives the same order.
    """
    if array.layout != "C" or array.dtype != types.float32:
        return None
    llvm_type = ir.VectorType(INT32, LANE_COUNT)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def reduce_min(vector: Any) -> Any:
            return _call_llvm(builder, f"llvm.vector.reduce.smin.v{LANE_COUNT}i32", INT32, [vector])

        shape = context.make_array(array)(context, builder, args[0]).shape
        count = builder.udiv(cgutils.unpack_tuple(builder, shape)[-1], cgutils.intp_t(LANE_COUNT))
        row = _get_pointer(context, builder, signature, args, llvm_type)
        int_max = llvm_type([2**31 - 1] * LANE_COUNT)
        # Each lane tracks its minimum and the index at which that first occurred.
        minima = cgutils.alloca_once_value(builder, int_max)
        argmins = cgutils.alloca_once_value(builder, llvm_type(list(range(LANE_COUNT))))
        indices = cgutils.alloca_once_value(builder, llvm_type(list(range(LANE_COUNT))))
        with cgutils.for_range(builder, count) as loop:
            bits = builder.load(builder.gep(row, [loop.index]), align=4)
            is_lower = builder.icmp_signed("<", bits, builder.load(minima))
            current = builder.load(indices)
            builder.store(builder.select(is_lower, bits, builder.load(minima)), minima)
            builder.store(builder.select(is_lower, current, builder.load(argmins)), argmins)
            builder.store(builder.add(current, llvm_type([LANE_COUNT] * LANE_COUNT)), indices)
        minimum = _broadcast_scalar(builder, reduce_min(builder.load(minima)), LANE_COUNT)
        is_minimum = builder.icmp_signed("==", builder.load(minima), minimum)
        first_index = reduce_min(builder.select(is_minimum, builder.load(argmins), int_max))
        return builder.zext(first_index, cgutils.intp_t)

    return types.intp(array, index), codegen


def _register_operator(operation: Any, instruction: str) -> None:
    """Register an element-wise operator. A scalar operand of the same dtype is broadcast."""

    def infer_type(a: Any, b: Any) -> SimdVector | None:
        vector = a if isinstance(a, SimdVector) else b
        is_supported = isinstance(vector, SimdVector) and {a, b} <= {vector, vector.dtype}
        return vector if is_supported else None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        operands = [
            value if value_type == vector else _broadcast_scalar(builder, value, vector.count)
            for value_type, value in zip(signature.args, args, strict=True)
        ]
        return getattr(builder, instruction)(*operands)

    type_callable(operation)(lambda _: infer_type)
    for left, right in (SimdVector,) * 2, (SimdVector, types.Float), (types.Float, SimdVector):
        lower_builtin(operation, left, right)(codegen)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
