"""Decorators for allocation-free compiled code, and the byte readers and intrinsics that it uses.

Such code runs without numba's reference counting, which costs two atomic operations per array per call.
Integers are signed, because numba promotes a mix of int64 and uint64 to float. Only flow table slots are
uint32, which removes the negative-index check from each access.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from idscore.jit.cache import compile_kernel, intrinsic
from idscore.jit.numba_internals import NO_C_WRAPPER, NO_PYTHON_WRAPPER, NO_REFERENCE_COUNTING, cgutils

StructuredRecord = Any
"""An element of a structured array. Compiled code passes it by reference, with fields as attributes."""

_CACHE_LINE_BYTES = 64
_OPTIONS: dict[str, Any] = NO_REFERENCE_COUNTING | NO_C_WRAPPER | {"error_model": "numpy"}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | NO_PYTHON_WRAPPER


def compile_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache `function`, which Python code calls."""
    return compile_kernel(**_OPTIONS)(function)


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`, which only compiled code may call."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` like `compile_helper`, and force inlining. Use this for per-packet code."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


@compile_inline
def read_u8(data: np.ndarray, offset: int) -> int:
    """Return the byte at `offset` as an int64."""
    # An unsigned index removes numba's negative-index check.
    return np.int64(data[np.uint64(offset)])  # type: ignore[return-value]


@compile_inline
def read_be16(data: np.ndarray, offset: int) -> int:
    """Return the big-endian unsigned 16-bit integer at `offset`."""
    return read_u8(data, offset) << 8 | read_u8(data, offset + 1)


@compile_inline
def read_le16(data: np.ndarray, offset: int) -> int:
    """Return the little-endian unsigned 16-bit integer at `offset`."""
    return read_u8(data, offset + 1) << 8 | read_u8(data, offset)


@compile_inline
def read_be32(data: np.ndarray, offset: int) -> int:
    """Return the big-endian unsigned 32-bit integer at `offset`."""
    return read_be16(data, offset) << 16 | read_be16(data, offset + 2)


@compile_inline
def read_le32(data: np.ndarray, offset: int) -> int:
    """Return the little-endian unsigned 32-bit integer at `offset`."""
    return read_le16(data, offset + 2) << 16 | read_le16(data, offset)


@compile_inline
def read_be64(data: np.ndarray, offset: int) -> int:
    """Return the big-endian signed 64-bit integer at `offset`."""
    return read_be32(data, offset) << 32 | read_be32(data, offset + 4)


@compile_inline
def copy_bytes(
    target: np.ndarray, target_offset: int, source: np.ndarray, source_offset: int, size: int
) -> None:
    """Copy `size` bytes from `source[source_offset]` to `target[target_offset]`. Both must be contiguous."""
    if size > 0:
        # Indexed only for NUMBA_BOUNDSCHECK. Without it, the compiler removes these reads.
        _ = target[target_offset + size - 1], source[source_offset + size - 1]
        _move_memory(
            target.ctypes.data + np.uint64(target_offset), source.ctypes.data + np.uint64(source_offset), size
        )


@compile_inline
def prefetch_bytes(array: np.ndarray, index: int, size: int) -> None:
    """Prefetch `size` bytes from `array[index]` on into the CPU cache. `index` may be out of bounds."""
    address = array.ctypes.data + np.uint64(index * array.itemsize)
    for offset in range(0, size, _CACHE_LINE_BYTES):
        _prefetch_cache_line(address + np.uint64(offset))
    _prefetch_cache_line(address + np.uint64(size - 1))


@intrinsic
def _move_memory(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target_pointer, source_pointer = (
            builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2]
        )
        cgutils.raw_memmove(builder, target_pointer, source_pointer, arguments[2], 1)

    return types.void(types.uintp, types.uintp, types.intp), generate_code


@intrinsic
def _prefetch_cache_line(typing_context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # Read access, maximum locality, data cache.
        hints = map(cgutils.int32_t, (0, 3, 1))
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, *hints])

    return types.void(types.uintp), generate_code
