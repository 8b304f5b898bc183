"""Parses a request's JSON or Arrow rows into record batches with the file readers' column types."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from flatbuffers.table import Table
from pydantic_core import from_json

from idscore.api.serving import HttpScoringSettings
from idscore.errors import InputError
from idscore.records.arrow_conversion import is_string_type
from idscore.records.schema import IDENTIFIERS, PAYLOADS

REQUEST_NAME = "the request"
"""The name of the input in error messages."""
_VIEW_TYPES = (pa.string_view(), pa.binary_view())
_NATIVE_TYPE_IDS = {pa.from_numpy_dtype(code).id for code in "?bBhHiIqQfd"} | {pa.null().id}
"""The non-string types that need no cast."""
_NESTED_TYPES = {list, dict}
_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, pa.ArrowException)
_FIXED_COLUMN_TYPES = {
    **IDENTIFIERS,
    **dict.fromkeys(PAYLOADS, pa.binary()),
    **dict.fromkeys(("dst_port", "protocol"), pa.int32()),
}
# Field indices in Arrow's Message.fbs: Message.header, DictionaryBatch.data and RecordBatch.compression.
_HEADER_FIELD, _DICTIONARY_DATA_FIELD, _COMPRESSION_FIELD = 2, 1, 3


class RequestTooLargeError(InputError):
    """A request exceeds the spec's limit on bytes or records."""


def check_record_count(record_count: int, limits: HttpScoringSettings) -> None:
    """Raise RequestTooLargeError if `record_count` exceeds `limits.max_records`."""
    if record_count > limits.max_records:
        raise RequestTooLargeError(f"{REQUEST_NAME} has more than {limits.max_records} records")


def create_compression_error() -> InputError:
    """Return the error for a compressed request body."""
    return InputError(f"{REQUEST_NAME} is compressed; send it uncompressed, so that its size can be limited")


def _get_target_type(name: str, data_type: pa.DataType) -> pa.DataType:
    """Return the type to which the column `name` of `data_type` must be cast."""
    if name in _FIXED_COLUMN_TYPES:
        return _FIXED_COLUMN_TYPES[name]
    if data_type.id in _NATIVE_TYPE_IDS or is_string_type(data_type):
        return data_type
    return pa.float64() if pa.types.is_decimal(data_type) or pa.types.is_floating(data_type) else pa.string()


def _convert_column(name: str, values: list[Any] | pa.Array) -> pa.Array:
    """Convert `values` to the column's target type. In a list, payloads are hexadecimal strings."""
    if isinstance(values, list):
        values = pa.array([bytes.fromhex(value or "") for value in values] if name in PAYLOADS else values)
    data_type = values.type
    target_type = _get_target_type(name, data_type)
    return values if target_type == data_type else values.cast(target_type)


def _build_batch(columns: dict[str, Any]) -> pa.RecordBatch:
    """Convert `columns` in place, and return them as a batch. Raise InputError if a conversion fails."""
    if not columns:
        raise InputError(f"{REQUEST_NAME}: its records have no fields")
    for name, values in columns.items():
        try:
            columns[name] = _convert_column(name, values)
        except _CONVERSION_ERRORS as error:
            expected = _FIXED_COLUMN_TYPES.get(name, "all numbers or all text")
            expected = "binary, in JSON hexadecimal" if name in PAYLOADS else expected
            raise InputError(f"{REQUEST_NAME}: the values of {name!r} must be {expected}") from error
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _transpose_json_rows(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Return `rows` as columns. Raise InputError if their keys differ, or a value is nested."""
    names, cells = list(rows[0]), list[Any]()
    for record_number, row in enumerate(rows, 1):
        if list(row) == names:
            cells += row.values()
        elif differing_keys := row.keys() ^ names:
            raise InputError(
                f"{REQUEST_NAME}: record {record_number} and the first differ "
                f"in having {min(differing_keys)!r}"
            )
        else:
            cells += map(row.get, names)
    columns = {name: cells[index :: len(names)] for index, name in enumerate(names)}
    if not _NESTED_TYPES.isdisjoint(map(type, cells)):
        nested_name = next(name for name in names if not _NESTED_TYPES.isdisjoint(map(type, columns[name])))
        raise InputError(f"{REQUEST_NAME}: the values of {nested_name!r} must be numbers or text")
    return columns


def parse_json_rows(body: bytes, limits: HttpScoringSettings) -> Iterator[pa.RecordBatch]:
    """Yield the JSON array of objects in `body` as one batch, or nothing if the array is empty."""
    try:
        rows = from_json(body.removeprefix(BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise InputError(f"{REQUEST_NAME} is not valid JSON: {error}") from error
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{REQUEST_NAME} must be a JSON array of objects, one for each record")
    check_record_count(len(rows), limits)
    if rows:
        yield _build_batch(_transpose_json_rows(rows))


def _get_child_table(table: Table, field_index: int) -> Table | None:
    """Return the FlatBuffers table in a field of `table`, or None if the field is absent."""
    offset = table.Offset(4 + 2 * field_index)
    return Table(table.Bytes, table.Indirect(table.Pos + offset)) if offset else None


def _is_compressed(message: pa.Message) -> bool:
    """Return True if the metadata of `message` declares compression. pyarrow has no accessor for it."""
    metadata = message.metadata.to_pybytes()
    header = _get_child_table(Table(metadata, int.from_bytes(metadata[:4], "little")), _HEADER_FIELD)
    is_dictionary = message.type == "dictionary"
    batch = header and (_get_child_table(header, _DICTIONARY_DATA_FIELD) if is_dictionary else header)
    has_compression_field = bool(batch and _get_child_table(batch, _COMPRESSION_FIELD))
    return has_compression_field or b"ARROW:experimental_compression" in metadata


def _get_value_sizes(column: pa.Array) -> pa.Array:
    """Return the size of each value, in bytes."""
    if column.type in _VIEW_TYPES:
        return pa.array(np.frombuffer(column.buffers()[1] or b"", np.uint32, 4 * len(column))[::4])
    if pa.types.is_primitive(column.type):
        return pa.repeat(8, len(column))
    return pc.binary_length(column)


def _compute_expanded_size(column: pa.Array) -> int:
    """Return the size of `column` in bytes, counting dictionary and view data once per reference."""
    data_type = column.type
    if data_type.num_fields or isinstance(data_type, pa.BaseExtensionType):
        raise InputError(f"{REQUEST_NAME}: a column must contain numbers, text or bytes, not {data_type}")
    if isinstance(column, pa.DictionaryArray):
        if not (dictionary_size := _compute_expanded_size(column.dictionary)):
            return 0
        value_sizes = _get_value_sizes(column.dictionary).take(column.indices)
        return dictionary_size + pc.sum(value_sizes, min_count=0).as_py()
    if isinstance(column, pa.StringViewArray | pa.BinaryViewArray):
        return pc.sum(_get_value_sizes(column), min_count=0).as_py()
    return column.get_total_buffer_size()


def _read_arrow_batches(body: bytes, limits: HttpScoringSettings) -> Iterator[pa.RecordBatch]:
    """Yield the validated batches of an uncompressed Arrow stream, enforcing `limits`."""
    for message in pa.ipc.MessageReader.open_stream(body):
        if message.type in ("record batch", "dictionary") and _is_compressed(message):
            raise create_compression_error()
    record_count = expanded_size = 0
    for batch in pa.ipc.open_stream(body):
        record_count += batch.num_rows
        check_record_count(record_count, limits)
        batch.validate()
        expanded_size += sum(map(_compute_expanded_size, batch.columns))
        if expanded_size > limits.max_request_bytes:
            raise RequestTooLargeError(
                f"{REQUEST_NAME} expands to more than {limits.max_request_bytes} bytes"
            )
        batch.validate(full=True)
        yield batch


def parse_arrow_rows(body: bytes, limits: HttpScoringSettings) -> Iterator[pa.RecordBatch]:
    """Yield the Arrow stream in `body` as at most one batch, because scoring has a fixed cost per batch."""
    try:
        batches = [batch for batch in _read_arrow_batches(body, limits) if batch.num_rows]
        if batches:
            combined = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
            yield _build_batch(dict(zip(combined.schema.names, combined.columns, strict=True)))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{REQUEST_NAME} is not a valid Arrow stream: {error}") from error
