"""Reads JSON Lines, as Zeek and Suricata write them. A nested key becomes a column with a dotted name."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.tables.dialect import MAX_COLUMNS
from idscore.ingest.tables.fast_csv_parser import count_byte
from idscore.ingest.tables.layouts import ColumnNaming, find_layout_by_header, normalize_name
from idscore.ingest.tables.line_blocks import report_truncated_row
from idscore.ingest.tables.raw_table import SAMPLE_ROWS, CellBatch, ColumnSelection, RawTable
from idscore.records.arrow_conversion import to_single_batch, to_string_array
from idscore.records.read_statistics import ReadStatistics

_DECLARED_TYPES = {"number": pa.float64(), "text": pa.string(), "boolean": pa.bool_()}
_INFERRED_TYPES = {
    int: pa.float64(),
    float: pa.float64(),
    str: pa.string(),
    bool: pa.bool_(),
    list: pa.binary(),
}
_MAX_DEPTH = 4

type KeyPath = tuple[str, ...]
type FlatObject = dict[KeyPath, Any]


def _flatten_object(json_object: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in json_object.items():
        if isinstance(value, dict) and len(path) < _MAX_DEPTH:
            yield from _flatten_object(value, (*path, key))
        else:
            yield (*path, key), value


def _parse_lines(lines: list[bytes], url: str, line_offset: int) -> Iterator[tuple[int, FlatObject]]:
    """Yield the line number and the flattened object of each non-empty line."""
    for line_number, line in enumerate(lines, line_offset + 1):
        if line.strip():
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise InputError(
                    f"{url}, line {line_number}: not one JSON object per line: {cause}"
                ) from error
            if not isinstance(value, dict):
                raise InputError(f"{url}, line {line_number}: not a JSON object")
            yield line_number, dict(_flatten_object(value))


def _extract_strings(records: list[FlatObject], path: KeyPath) -> pa.Array:
    """Return the value at `path` of each record as a string, with lone surrogates replaced."""
    values = (record.get(path) for record in records)
    return to_string_array(
        [None if value is None else str(value).encode(errors="replace").decode() for value in values]
    )


def _build_fields(data_types: dict[KeyPath, pa.DataType]) -> list[pa.Field]:
    """Return the Arrow fields for `data_types`, with a struct for each nested object."""
    fields = []
    for key in dict.fromkeys(path[0] for path in data_types):
        child_types = {path[1:]: data_type for path, data_type in data_types.items() if path[0] == key}
        field_type = child_types[()] if () in child_types else pa.struct(_build_fields(child_types))
        fields.append(pa.field(key, field_type))
    return fields


def _parse_block(
    block: bytes, data_types: dict[KeyPath, pa.DataType], url: str, line_offset: int
) -> tuple[list[pa.Array], np.ndarray]:
    """Return one column for each path in `data_types`, and the line number of each row."""
    with suppress(pa.ArrowInvalid, KeyError):
        table = arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(pa.schema(_build_fields(data_types)), unexpected_field_behavior="ignore"),
        )
        for _ in range(_MAX_DEPTH):
            table = table.flatten()
        batch = to_single_batch(table)
        line_indices = np.arange(count_byte(block, b"\n") + (not block.endswith(b"\n")))
        if batch.num_rows < len(line_indices):
            line_indices = np.flatnonzero([bool(line.strip()) for line in block.split(b"\n")])
        if batch.num_rows == len(line_indices):
            return [batch[".".join(path)] for path in data_types], line_offset + 1 + line_indices
    # The slower fallback accepts quoted numbers, and reports the line number of a syntax error.
    records_by_line = dict(_parse_lines(block.splitlines(), url, line_offset))
    records = list(records_by_line.values())
    return [_extract_strings(records, path) for path in data_types], np.array(list(records_by_line), int)


def _drop_truncated_line(blocks: Iterator[bytes], url: str, statistics: ReadStatistics) -> Iterator[bytes]:
    """Yield `blocks` without a last line that has no line ending and is not valid JSON."""
    for block in blocks:
        line_start = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if block[line_start:].strip():
            try:
                json.loads(block[line_start:])
            except ValueError, RecursionError:
                report_truncated_row(url, statistics)
                block = block[:line_start]
        yield block


def is_json(first_block: bytes) -> bool:
    """Return True if `first_block` starts with a JSON object, or with an array of objects."""
    return bool(re.match(rb'\s*(\[\s*)?\{\s*["}]', first_block))


def read_first_keys(first_block: bytes) -> list[str]:
    """Return the dotted keys of the first line, or an empty list if it is not a JSON object."""
    with suppress(InputError):
        for _, record in _parse_lines(re.findall(rb"\A\s*([^\r\n]*)", first_block), "", 0):
            return list(map(".".join, record))
    return []


def _select_layout_paths(
    layout: TableLayout, sampled_paths: dict[str, KeyPath], records: list[FlatObject]
) -> dict[str, KeyPath]:
    """Return the paths, by column name, of `layout.keys` and of the label and excluded keys in `records`."""
    naming = ColumnNaming(layout)
    paths_by_normalized_name = {normalize_name(key): path for key, path in sampled_paths.items()}
    declared_paths = {
        key: sampled_paths.get(key) or paths_by_normalized_name.get(normalize_name(key))
        for key in layout.keys
    }
    extra_paths = {
        key: path
        for key, path in sampled_paths.items()
        if (naming(key) in naming.labels or naming.is_excluded(naming(key)))
        and any(path in record for record in records)
        and path not in declared_paths.values()
    }
    return {key: path or tuple(key.split(".")) for key, path in declared_paths.items()} | extra_paths


def open_json_lines(
    first_block: bytes,
    remaining_blocks: Iterator[bytes],
    url: str,
    layouts: Sequence[TableLayout],
    statistics: ReadStatistics,
    line_offset: int = 0,
) -> RawTable:
    """Open a JSON Lines table. `line_offset` is the number of lines in the file before `first_block`."""
    if first_block.lstrip().startswith(b"["):
        raise InputError(f"{url}: is a JSON array. Save it with one object per line, as `jq -c '.[]'` does")
    blocks = _drop_truncated_line(chain([first_block], remaining_blocks), url, statistics)
    first_block = next(blocks)
    parsed_lines = _parse_lines(first_block.splitlines(), url, line_offset)
    records = [record for _, record in islice(parsed_lines, SAMPLE_ROWS)]
    data_types: dict[KeyPath, pa.DataType | None] = {}
    for record in records:
        data_types |= {
            path: _INFERRED_TYPES.get(type(value))
            for path, value in record.items()
            if not data_types.get(path)
        }
    paths_by_name = {".".join(path): path for path in data_types}
    layout = find_layout_by_header(list(paths_by_name), layouts)
    if layout and layout.keys:
        # In a log with several event types, only the selected events determine the excluded columns.
        filters = layout.where.items()
        records = [record for record in records if all(record.get((key,)) == value for key, value in filters)]
        paths_by_name = _select_layout_paths(layout, paths_by_name, records)
        data_types |= {
            paths_by_name[key]: _DECLARED_TYPES[key_type]
            for key, key_type in layout.keys.items()
            if not data_types.get(paths_by_name[key])
        }
    paths = list(paths_by_name.values())
    if len(paths) > MAX_COLUMNS:
        raise InputError(f"{url}: has {len(paths)} keys, and the limit is {MAX_COLUMNS}")

    def read_cells(selection: ColumnSelection) -> Iterator[CellBatch]:
        selected_types = {
            paths[index]: data_types[paths[index]] or (pa.float64() if is_numeric else pa.string())
            for index, is_numeric in selection.items()
        }
        block_line_offset = line_offset
        for block in chain([first_block], blocks):
            if block.strip():
                arrays, line_numbers = _parse_block(block, selected_types, url, block_line_offset)
                yield CellBatch(dict(zip(selection, arrays, strict=True)), line_numbers)
            block_line_offset += count_byte(block, b"\n")

    # A list is not a feature. Its sample has the type binary, which excludes the column.
    sample = [
        _extract_strings(records, path).cast(pa.binary() if data_types[path] == pa.binary() else pa.string())
        for path in paths
    ]
    return RawTable(url, layout, list(paths_by_name), sample, read_cells)
