"""Serializes a record batch as JSON Lines with msgspec. Arrow has no JSON writer."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from idscore.records.arrow_conversion import to_float64


def _to_json_values(column: pa.Array) -> list[Any]:
    """Return the values of `column` as Python objects, with timestamps as ISO 8601 strings in UTC."""
    if pa.types.is_dictionary(column.type):
        return _to_json_values(column.dictionary_decode())
    if pa.types.is_floating(column.type):
        return to_float64(column).tolist()
    if pa.types.is_timestamp(column.type):
        strings = pc.replace_substring(column.cast(pa.timestamp("us")).cast(pa.string()), " ", "T")
        # A slice beyond the end of the string appends the replacement.
        column = pc.binary_replace_slice(pc.replace_substring(strings, ".000000", ""), 99, 99, "+00:00")
    return column.to_pylist()


@lru_cache
def _build_row_factory(names: tuple[str, ...]) -> Callable[..., object]:
    """Return a function that takes one value for each of `names`, and returns an object to encode."""
    keys_by_field = {f"field{index}": name for index, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(keys_by_field), rename=keys_by_field, gc=False)
    except ValueError:
        # A Struct is faster than a dict, but its keys cannot contain characters that JSON escapes.
        return lambda *values: dict(zip(names, values, strict=True))


def serialize_json_lines(batch: pa.RecordBatch) -> bytes:
    """Return one line of ASCII JSON per row of `batch`, which must have no binary column.

    NaN and infinity become null.
    """
    build_row = _build_row_factory(tuple(batch.schema.names))
    rows = map(build_row, *map(_to_json_values, batch.columns), strict=True)
    lines = msgspec.json.Encoder().encode_lines(rows)
    if lines.isascii():
        return lines
    return re.sub(r"[^\0-\x7f]+", lambda match: json.dumps(match[0])[1:-1], lines.decode()).encode()
