"""Conversions between Arrow and NumPy arrays that access the buffers directly.

pyarrow's conversions import pandas if it is installed, which would double a command's start-up time.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

CATEGORY = pa.dictionary(pa.int32(), pa.string())
_get_arrow_type = cache(pa.from_numpy_dtype)


def is_string_type(data_type: pa.DataType) -> bool:
    """Return True if `data_type` is a string, large string or dictionary type."""
    return (
        pa.types.is_dictionary(data_type)
        or pa.types.is_string(data_type)
        or pa.types.is_large_string(data_type)
    )


def _unpack_bits(buffer: pa.Buffer) -> np.ndarray:
    return np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")


def to_numpy(column: pa.Array, null_value: float) -> np.ndarray:
    """Return a numeric or boolean `column` as an array, which must not be modified.

    If `column` has nulls, they are replaced by `null_value` and the result is float64. If it has only nulls
    or is empty, the result has the dtype of `null_value`.
    """
    if len(column) == column.null_count:
        return np.full(len(column), null_value)
    _, data = column.buffers()
    data_type, row_slice = column.type, slice(column.offset, column.offset + len(column))
    if pa.types.is_boolean(data_type):
        values = _unpack_bits(data)[row_slice]
    else:
        type_code = (
            "f" if pa.types.is_floating(data_type) else "i" if pa.types.is_signed_integer(data_type) else "u"
        )
        values = np.frombuffer(data, f"{type_code}{data_type.byte_width}", row_slice.stop)[row_slice]
    return (
        np.where(get_validity_mask(column), values, np.float64(null_value)) if column.null_count else values
    )


def to_float64(column: pa.Array) -> np.ndarray:
    """Return `column` as float64, with NaN for null. Timestamps give their microseconds, exactly."""
    if pa.types.is_timestamp(column.type):
        column = column.view(pa.int64())
    return to_numpy(column, np.nan).astype(np.float64, copy=False)


def to_boolean_mask(column: pa.Array) -> np.ndarray:
    """Return a boolean array that is True where `column` is neither null nor zero."""
    return to_numpy(column, 0).astype(bool)


def get_validity_mask(column: pa.Array) -> np.ndarray:
    """Return a boolean array that is True where `column` is not null."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    return _unpack_bits(column.buffers()[0])[column.offset : column.offset + len(column)].view(bool)


def get_binary_buffers(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the read-only (int32 offsets, uint8 data) of a binary or string `column`. Nulls are empty."""
    _, offset_buffer, data_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, column.offset + len(column) + 1)[column.offset :]
    data = np.frombuffer(data_buffer or b"", np.uint8)
    # Always read-only, so that numba compiles one signature of each kernel.
    offsets.flags.writeable = data.flags.writeable = False
    return offsets, data


def build_binary_array(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """Return the binary array whose value i is `data[offsets[i] : offsets[i + 1]]`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def to_dictionary_array(column: pa.Array) -> pa.DictionaryArray:
    """Return `column` as a dictionary-encoded string array of type CATEGORY."""
    return column if column.type == CATEGORY else column.cast(pa.string()).dictionary_encode()


def map_distinct_values(column: pa.Array, convert: Callable[[str], float | None]) -> np.ndarray:
    """Return `convert(value)` for each row as float64, with one call per distinct string.

    Null rows, and rows for which `convert` returns None, are NaN.
    """
    encoded = to_dictionary_array(column)
    converted_values = np.array([*map(convert, encoded.dictionary.to_pylist()), None], np.float64)
    return converted_values[to_numpy(encoded.indices, -1).astype(np.intp)]


def to_category_codes(column: pa.Array, code_by_value: dict[str, int], default_code: int) -> np.ndarray:
    """Return the int32 code in `code_by_value` of each row, or `default_code` if it is null or absent."""
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.string()).dictionary_encode()
    dictionary_codes = [code_by_value.get(value, default_code) for value in column.dictionary.to_pylist()]
    return np.array([*dictionary_codes, default_code], np.int32)[to_numpy(column.indices, -1).astype(np.intp)]


def count_distinct_values(column: pa.Array) -> Counter[str]:
    """Return the number of occurrences of each non-null value in `column`."""
    return Counter({pair["values"]: pair["counts"] for pair in column.drop_null().value_counts().to_pylist()})


def build_dictionary_array(indices: np.ndarray, names: list[str]) -> pa.DictionaryArray:
    """Return the dictionary-encoded string array whose value i is `names[indices[i]]`."""
    encoded = [name.encode(errors="backslashreplace") for name in names]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    dictionary = pa.StringArray.from_buffers(
        len(names), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )
    return pa.DictionaryArray.from_arrays(from_numpy(indices.astype(np.int32)), dictionary)


def from_numpy(values: np.ndarray) -> pa.Array:
    """Return one-dimensional `values` as an Arrow array without nulls."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(_get_arrow_type(values.dtype), len(values), [None, pa.py_buffer(data)])


def build_masked_array(values: np.ndarray, validity_mask: np.ndarray) -> pa.Array:
    """Return `values` as an Arrow array that is null where `validity_mask` is False."""
    array = from_numpy(values)
    if validity_mask.all():
        return array
    bitmap = pa.py_buffer(np.packbits(validity_mask, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [bitmap, array.buffers()[1]])


def build_finite_array(values: np.ndarray, dtype: type = np.float64) -> pa.Array:
    """Return `values` as an Arrow array of `dtype` that is null where a value is NaN or infinite."""
    validity_mask = np.isfinite(values)
    return build_masked_array(np.where(validity_mask, values, 0).astype(dtype, copy=False), validity_mask)


def to_string_array(values: Sequence[str | None]) -> pa.Array:
    """Return `values` as an Arrow string array, with null for None."""
    strings = build_dictionary_array(np.zeros(0), [value or "" for value in values]).dictionary
    return mask_with_nulls(strings, np.array([value is not None for value in values], bool))


def mask_with_nulls(column: pa.Array, validity_mask: np.ndarray) -> pa.Array:
    """Return `column` with nulls where `validity_mask` is False."""
    import pyarrow.compute as pc  # The import takes 50 ms, and metering does not need it.

    return (
        column
        if validity_mask.all()
        else pc.if_else(from_numpy(validity_mask), column, pa.nulls(len(column), column.type))
    )


def allocate_pooled_array(length: int, dtype: np.typing.DTypeLike) -> np.ndarray:
    """Return an uninitialized array of `length` elements from Arrow's memory pool.

    The pool retains freed pages, which avoids page faults on each new batch.
    """
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


def to_column_dict(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the columns of `batch` by name."""
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def from_column_dict(columns: dict[str, pa.Array]) -> pa.RecordBatch:
    """Return a record batch of `columns`, in dictionary order."""
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def to_single_batch(table: pa.Table) -> pa.RecordBatch:
    """Return all rows of `table` as one record batch."""
    return pa.RecordBatch.from_arrays(
        [column.combine_chunks() for column in table.columns], schema=table.schema
    )
