"""Sums of table rows, for compiled code. Unlike a loop's, the LLVM vector accumulators stay in registers."""

from typing import Any

import numba
from llvmlite import ir

from idscore.jit.cache import intrinsic
from idscore.jit.numba_internals import cgutils


def create_row_adder(width: int) -> Any:
    """Return the intrinsic `add_rows(total, table, indices, scales)` for table rows of `width` elements.

    The intrinsic adds `table[indices[k]] * scales[k]` to `total` for each k, in order. All arrays are
    contiguous, and `total` and `table` are both float32 or both int32. `scales` may be None.
    """

    @intrinsic
    def add_rows(typing_context: Any, total: Any, table: Any, indices: Any, scales: Any) -> Any:
        is_float, is_scaled = total.dtype == numba.float32, scales != numba.types.none
        vector_type = ir.VectorType(ir.FloatType() if is_float else ir.IntType(32), width)
        array_types = [total, table, indices, *[scales] * is_scaled]

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            arrays = [
                context.make_array(array_type)(context, builder, argument)
                for array_type, argument in zip(array_types, arguments, strict=False)
            ]
            target, rows = (builder.bitcast(array.data, vector_type.as_pointer()) for array in arrays[:2])
            add, multiply = (builder.fadd, builder.fmul) if is_float else (builder.add, builder.mul)
            accumulator = cgutils.alloca_once_value(builder, builder.load(target, align=4))
            with cgutils.for_range(builder, arrays[2].nitems) as loop:
                index, *scale = (builder.load(builder.gep(array.data, [loop.index])) for array in arrays[2:])
                row = builder.load(builder.gep(rows, [index]), align=4)
                if is_scaled:
                    first_lane = builder.insert_element(vector_type(None), *scale, ir.IntType(32)(0))
                    broadcast_mask = ir.VectorType(ir.IntType(32), width)(None)
                    row = multiply(row, builder.shuffle_vector(first_lane, first_lane, broadcast_mask))
                builder.store(add(builder.load(accumulator), row), accumulator)
            builder.store(builder.load(accumulator), target, align=4)

        if all(array_type.layout == "C" for array_type in array_types) and table.dtype == total.dtype:
            return numba.void(total, table, indices, scales), generate_code
        return None

    return add_rows
