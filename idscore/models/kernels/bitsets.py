"""Bitset operations for compiled code. A bitset has one bit for each row of a block of rows.

A wide bitset is a row of a (count, WIDE_BITSET_WORDS) uint64 array, and a narrow bitset is an element of a
(count,) uint64 array. The width is thus part of the array's type, and numba specializes callers for each.

The operations are written as portable LLVM vectors. Equivalent loops take three times as long, because
numba cannot prove that the bitsets do not overlap.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from idscore.jit.cache import intrinsic
from idscore.jit.numba_internals import cgutils

WIDE_BITSET_WORDS = 16
NARROW_BLOCK_ROWS = 64
WIDE_BLOCK_ROWS = 64 * WIDE_BITSET_WORDS


def allocate_bitsets(bitset_count: int, row_count: int) -> np.ndarray:
    """Return uninitialized bitsets: narrow if `row_count` rows fit in one word, otherwise wide."""
    shape = (bitset_count,) if row_count <= NARROW_BLOCK_ROWS else (bitset_count, WIDE_BITSET_WORDS)
    return np.empty(shape, np.uint64)


@numba.njit(inline="always")
def get_word_count(bitsets: np.ndarray) -> int:
    """Return the number of 64-bit words per bitset, as a compile-time constant."""
    return WIDE_BITSET_WORDS if bitsets.ndim == 2 else 1


@numba.njit(inline="always")
def set_row_bit(bitset_bytes: np.ndarray, word_count: int, index: int, row: int) -> None:
    """Add `row` to bitset `index`. `bitset_bytes` is a flat uint8 view of the bitsets.

    Consecutive rows use consecutive bytes, so one shift of a bitset yields one byte per row of a run.
    """
    byte_count, position = np.uint64(8 * word_count), np.uint64(row)
    bitset_bytes[np.uint64(index) * byte_count + position % byte_count] |= 1 << position // byte_count


def _get_vector_type(array_type: Any) -> Any:
    return ir.VectorType(ir.IntType(64), WIDE_BITSET_WORDS if array_type.ndim == 2 else 1)


def _get_bitset_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return a vector pointer for each (bitset array, index) pair in `arguments`."""
    typed_arguments = list(zip(signature.args, arguments, strict=True))
    pointer_type = _get_vector_type(signature.args[0]).as_pointer()
    return [
        builder.gep(
            builder.bitcast(context.make_array(array_type)(context, builder, array).data, pointer_type),
            [context.cast(builder, index, index_type, numba.int64)],
        )
        for (array_type, array), (index_type, index) in zip(
            typed_arguments[::2], typed_arguments[1::2], strict=False
        )
    ]


@intrinsic
def intersect_bitsets(
    typing_context: Any, out: Any, out_index: Any, left: Any, left_index: Any, right: Any, right_index: Any
) -> Any:
    """Compute `out[out_index] = left[left_index] & right[right_index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, *sources = _get_bitset_pointers(context, builder, signature, arguments)
        builder.store(builder.and_(*(builder.load(source, align=8) for source in sources)), target, align=8)

    return numba.void(out, out_index, left, left_index, right, right_index), generate_code


@intrinsic
def xor_bitsets(typing_context: Any, out: Any, out_index: Any, other: Any, other_index: Any) -> Any:
    """Compute `out[out_index] ^= other[other_index]`, which adds a disjoint set or removes a subset."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = _get_bitset_pointers(context, builder, signature, arguments)
        result = builder.xor(*(builder.load(pointer, align=8) for pointer in pointers))
        builder.store(result, pointers[0], align=8)

    return numba.void(out, out_index, other, other_index), generate_code


@intrinsic
def union_bitsets(typing_context: Any, out: Any, out_index: Any, bitsets: Any, start: Any, stop: Any) -> Any:
    """Store the union of `bitsets[start:stop]` in `out[out_index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, first_source = _get_bitset_pointers(context, builder, signature, arguments)
        union = cgutils.alloca_once_value(builder, _get_vector_type(out)(None))
        with cgutils.for_range(builder, builder.sub(arguments[4], arguments[3])) as loop:
            bitset = builder.load(builder.gep(first_source, [loop.index]), align=8)
            builder.store(builder.or_(builder.load(union), bitset), union)
        builder.store(builder.load(union), target, align=8)

    return numba.void(out, out_index, bitsets, numba.int64, numba.int64), generate_code
