"""A compiled single-pass parser for typical blocks of delimited text. See docs/performance.md.

The kernel converts only short decimals: at most 18 digits, and no exponent. Other numeric cells are
passed to `value_parsers`, and lines that are not rows are returned to the caller. A block with escaped
or multi-line quotes is left to Arrow's parser.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from idscore.ingest.tables.dialect import Dialect
from idscore.ingest.tables.raw_table import CellError, ColumnSelection
from idscore.ingest.tables.value_parsers import parse_numbers
from idscore.jit.cache import compile_kernel
from idscore.jit.numba_internals import NO_REFERENCE_COUNTING
from idscore.records.arrow_conversion import (
    allocate_pooled_array,
    build_binary_array,
    from_numpy,
    mask_with_nulls,
    to_float64,
)

_LF, _CR, _SPACE, _TAB, _MINUS, _ZERO = b"\n\r \t-0"
_SKIPPED_COLUMN, _NUMERIC_COLUMN, _STRING_COLUMN = range(3)
_NO_BYTE = -1
# A float64 represents these mantissas and powers exactly, so one division gives the same result as Arrow.
_MAX_DIGITS, _MAX_MANTISSA = 18, 1 << 53
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MAX_DIGITS + 1)])


@compile_kernel(forceinline=True, **NO_REFERENCE_COUNTING)
def _get_byte(data: np.ndarray, offset: int) -> int:
    # An unsigned index avoids numba's check for a negative index.
    return np.int64(data[np.uint64(offset)])  # type: ignore[return-value]


@compile_kernel(forceinline=True, **NO_REFERENCE_COUNTING)
def _parse_digits(data: np.ndarray, offset: int, mantissa: int) -> tuple[int, int]:
    """Append the digits at `offset` to `mantissa`. Return their end offset and the new mantissa."""
    while 0 <= _get_byte(data, offset) - _ZERO <= 9:
        offset, mantissa = offset + 1, mantissa * 10 + _get_byte(data, offset) - _ZERO
    return offset, mantissa


@compile_kernel(forceinline=True, **NO_REFERENCE_COUNTING, error_model="numpy")
def _parse_decimal(data: np.ndarray, start: int, decimal_separator: int) -> tuple[float, int]:
    """Return the unsigned short decimal at `start` and its end offset, or (NaN, start) if there is none."""
    offset, mantissa = _parse_digits(data, start, 0)
    integer_digits, fraction_digits = offset - start, 0
    if _get_byte(data, offset) == decimal_separator:
        fraction_start = offset + 1
        offset, mantissa = _parse_digits(data, fraction_start, mantissa)
        fraction_digits = offset - fraction_start
    if 0 < integer_digits + fraction_digits <= _MAX_DIGITS and mantissa <= _MAX_MANTISSA:
        return mantissa / _POWERS_OF_TEN[np.uint64(fraction_digits)], offset
    return np.nan, start


@compile_kernel(forceinline=True, **NO_REFERENCE_COUNTING)
def _trim_span(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    while start < end and _get_byte(data, start) in (_SPACE, _TAB):
        start += 1
    while start < end and _get_byte(data, end - 1) in (_SPACE, _TAB):
        end -= 1
    return start, end


@compile_kernel(**NO_REFERENCE_COUNTING)
def _parse_rows(
    data: np.ndarray,
    syntax_bytes: tuple[int, ...],
    column_types: np.ndarray,
    values: np.ndarray,
    string_spans: np.ndarray,
    deferred_cells: np.ndarray,
    line_spans: np.ndarray,
) -> tuple[int, int]:
    """Parse `data`, which must end with a line feed, into four output arrays.

    - `values` (numeric columns, lines): the numbers.
    - `string_spans` (string columns, lines, 2): the start and end offset of each string.
    - `deferred_cells` (capacity, 4): start, end, numeric column and row of each cell that is not a short
      decimal.
    - `line_spans` (lines, 3): the start and end offset of each line, and 1 if the line is a row.

    Return the counts of rows and deferred cells, or (-1, 0) if `data` has unsupported syntax.
    """
    delimiter, quote, decimal_separator, comment_prefix = syntax_bytes
    offset = row = deferred_count = 0
    for line_index in range(len(line_spans)):
        line_spans[line_index, 0] = line_start = offset
        column = numeric_index = string_index = 0
        has_decimal, previous_deferred_count = False, deferred_count
        while True:
            # Fast path for unquoted, unsigned decimals. Testing for a quote or sign would double its time.
            while column < len(column_types) and column_types[np.uint64(column)] == _NUMERIC_COLUMN:
                value, end = _parse_decimal(data, offset, decimal_separator)
                if end == offset or _get_byte(data, end) != delimiter:
                    break
                values[np.uint64(numeric_index), np.uint64(row)] = value
                column, numeric_index, has_decimal, offset = column + 1, numeric_index + 1, True, end + 1
            column_type = column_types[np.uint64(column)] if column < len(column_types) else _SKIPPED_COLUMN
            is_quoted = _get_byte(data, offset) == quote
            start = offset = offset + is_quoted
            terminator, byte = quote if is_quoted else delimiter, _get_byte(data, offset)
            while byte != terminator and byte != _LF and byte != _CR:
                offset += 1
                byte = _get_byte(data, offset)
            end = offset
            if is_quoted:
                if byte != quote:
                    return -1, 0
                offset += 1
                byte = _get_byte(data, offset)
            if column_type == _NUMERIC_COLUMN:
                start, end = _trim_span(data, start, end)
                is_negative = _get_byte(data, start) == _MINUS
                value, decimal_end = _parse_decimal(data, start + is_negative, decimal_separator)
                if start + is_negative < end == decimal_end:
                    has_decimal = True
                elif start + is_negative < end:
                    deferred_cells[deferred_count, 0], deferred_cells[deferred_count, 1] = start, end
                    deferred_cells[deferred_count, 2], deferred_cells[deferred_count, 3] = numeric_index, row
                    deferred_count += 1
                values[np.uint64(numeric_index), np.uint64(row)] = -value if is_negative else value
                numeric_index += 1
            elif column_type == _STRING_COLUMN:
                is_dash = end == start + 1 and _get_byte(data, start) == _MINUS
                string_spans[string_index, row, 0], string_spans[string_index, row, 1] = start, end - is_dash
                string_index += 1
            column, offset = column + 1, offset + 1
            if byte != delimiter:
                break
        offset += byte == _CR
        if _get_byte(data, offset - 1) != _LF:
            return -1, 0
        line_start, _ = _trim_span(data, line_start, offset)
        is_row = column == len(column_types) and has_decimal and _get_byte(data, line_start) != comment_prefix
        line_spans[line_index, 1], line_spans[line_index, 2] = offset, is_row
        row, deferred_count = (row + 1, deferred_count) if is_row else (row, previous_deferred_count)
    return row, deferred_count


@compile_kernel(**NO_REFERENCE_COUNTING)
def _copy_spans(data: np.ndarray, spans: np.ndarray, offsets: np.ndarray, output: np.ndarray) -> None:
    """Concatenate the `spans` of `data` into `output`, and fill `offsets` (spans + 1,)."""
    offsets[0] = byte_count = 0
    for index in range(len(spans)):
        for offset in range(np.int64(spans[index, 0]), np.int64(spans[index, 1])):
            output[np.uint64(byte_count)] = _get_byte(data, offset)
            byte_count += 1
        offsets[index + 1] = byte_count


@compile_kernel(**NO_REFERENCE_COUNTING)
def _count_occurrences(data: np.ndarray, byte: int) -> int:
    total_count = 0
    for start in range(0, len(data), 192):
        # A chunk's count fits in a uint8, so the loop is vectorized with 8-bit lanes.
        chunk, chunk_count = data[start : start + 192], np.uint8(0)
        for offset in range(len(chunk)):
            chunk_count = np.uint8(chunk_count + (chunk[offset] == np.uint8(byte)))
        total_count += int(chunk_count)
    return total_count


def count_byte(block: bytes, byte: bytes) -> int:
    """Count the occurrences of `byte` in `block`, ten times as fast as `bytes.count`."""
    return _count_occurrences(np.frombuffer(block, np.uint8), ord(byte))


def _allocate_array(dtype: type, *shape: int) -> np.ndarray:
    return allocate_pooled_array(math.prod(shape), dtype).reshape(shape)


def _extract_strings(data: np.ndarray, spans: np.ndarray) -> pa.Array:
    """Return the `spans` of `data` as strings, with null for an empty span."""
    lengths = spans[:, 1] - spans[:, 0]
    offsets, string_bytes = np.empty(len(spans) + 1, np.int32), np.empty(lengths.sum(), np.uint8)
    _copy_spans(data, spans, offsets, string_bytes)
    return mask_with_nulls(build_binary_array(offsets, string_bytes).view(pa.string()), lengths > 0)


def _parse_deferred_cells(cells: pa.Array, has_decimal_comma: bool) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        # A cast that fails on many values is slow, so it is tried on the first 100.
        if not has_decimal_comma and cells[:100].cast(pa.float64()):
            return to_float64(cells.cast(pa.float64()))
    return to_float64(parse_numbers(cells, has_decimal_comma))


@dataclass(frozen=True)
class ParsedBlock:
    """The result of `parse_simple_block`."""

    columns: list[pa.Array]
    """In the order of the selection. A missing number is NaN."""
    is_row: np.ndarray
    """One element per line of the block."""
    unparsed_lines: bytes
    """The concatenated lines that are not rows."""


def parse_simple_block(
    block: bytes, selection: ColumnSelection, dialect: Dialect, has_decimal_comma: bool
) -> ParsedBlock | None:
    """Parse the columns in `selection`, or return None if `block` needs Arrow's parser.

    A line is a row if it has one cell per column and at least one short decimal.
    """
    data = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    line_count, column_count = _count_occurrences(data, _LF), len(dialect.header)
    numeric_count = sum(selection.values())
    if not numeric_count or line_count * column_count > 2 * len(data):
        return None
    column_types = np.full(column_count, _SKIPPED_COLUMN, np.uint8)
    for index, is_numeric in selection.items():
        column_types[index] = _NUMERIC_COLUMN if is_numeric else _STRING_COLUMN
    decimal_separator = ("," if has_decimal_comma else ".").replace(dialect.delimiter, "")
    syntax_bytes = tuple(
        ord(character) if character else _NO_BYTE
        for character in (dialect.delimiter, dialect.quote, decimal_separator, dialect.comment_prefix)
    )
    values = _allocate_array(np.float64, numeric_count, line_count)
    string_spans = _allocate_array(np.int32, len(selection) - numeric_count, line_count, 2)
    deferred_cells = np.empty((numeric_count * line_count, 4), np.int32)
    line_spans = np.empty((line_count, 3), np.int32)
    row_count, deferred_count = _parse_rows(
        data, syntax_bytes, column_types, values, string_spans, deferred_cells, line_spans
    )
    if row_count < 0:
        return None
    if deferred_count:
        deferred_cells = deferred_cells[:deferred_count]
        try:
            deferred_values = _parse_deferred_cells(_extract_strings(data, deferred_cells), has_decimal_comma)
        except CellError:
            return None
        values[deferred_cells[:, 2], deferred_cells[:, 3]] = deferred_values
    numeric_columns = (from_numpy(column[:row_count]) for column in values)
    string_columns = (_extract_strings(data, spans[:row_count]).dictionary_encode() for spans in string_spans)
    columns = {
        index: next(numeric_columns if selection[index] else string_columns) for index in sorted(selection)
    }
    is_row = line_spans[:, 2] == 1
    unparsed_lines = _extract_strings(data, line_spans[~is_row]).buffers()[2].to_pybytes()
    return ParsedBlock([columns[index] for index in selection], is_row, unparsed_lines)
