"""Writes record batches to one file, in the format that the file's suffix selects."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from idscore.errors import InputError
from idscore.records.arrow_conversion import get_binary_buffers, is_string_type
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import PAYLOADS
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

_FLOW_KEY_COLUMNS = {"src_ip", "src_port", "dst_ip", "dst_port", "protocol", "start"}
_JSON_SLICE_ROWS = 8192
"""Rows serialized per call, which bounds the memory that their strings use."""


def _hex_encode_binary_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    for index, column in enumerate(batch.columns):
        if column.type == pa.binary():
            offsets, data = get_binary_buffers(column)
            hex_offsets = pa.py_buffer(2 * offsets.astype(np.int64))
            hex_strings = pa.LargeStringArray.from_buffers(
                len(column), hex_offsets, pa.py_buffer(data.data.hex().encode())
            )
            batch = batch.set_column(index, batch.schema.names[index], hex_strings)
    return batch


def _escape_formulas(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    import pyarrow.compute as pc

    def escape_column(column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            return pa.DictionaryArray.from_arrays(column.indices, escape_column(column.dictionary))
        return pc.replace_substring_regex(column, r"^([=+\-@\t\r].)", r"'\1")

    columns = [escape_column(column) if is_string_type(column.type) else column for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _format_utc_timestamps(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Format UTC timestamps as Arrow's CSV writer does. Arrow is ten times slower with a time zone."""
    import pyarrow.compute as pc

    for index, column in enumerate(batch.columns):
        if column.type == pa.timestamp("us", "UTC"):
            naive_strings = column.cast(pa.timestamp("us")).cast(pa.string())
            # A slice beyond the end of the string appends the replacement.
            utc_strings = pc.binary_replace_slice(naive_strings, 99, 99, "Z")
            batch = batch.set_column(index, batch.schema.names[index], utc_strings)
    return batch


def _write_parquet(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    from pyarrow.parquet import ParquetWriter

    dictionary_columns = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with ParquetWriter(
        path, schema, compression="lz4", use_dictionary=dictionary_columns, write_statistics=False
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    from pyarrow.csv import WriteOptions, write_csv

    with path.open("wb") as file:
        for index, batch in enumerate(batches):
            formatted_batch = _format_utc_timestamps(_hex_encode_binary_columns(_escape_formulas(batch)))
            write_csv(formatted_batch, file, WriteOptions(include_header=index == 0))


def _write_json_lines(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    from idscore.writers.json_lines import serialize_json_lines

    with path.open("wb") as file:
        for batch in map(_hex_encode_binary_columns, batches):
            for start in range(0, len(batch), _JSON_SLICE_ROWS):
                file.write(serialize_json_lines(batch.slice(start, _JSON_SLICE_ROWS)))


_WRITERS_BY_SUFFIX = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".json": _write_json_lines,
}


def _conform_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], statistics: ReadStatistics
) -> Iterator[pa.RecordBatch]:
    """Yield each batch cast to `schema`, with missing columns as nulls and extra columns dropped.

    Only flow logs may differ in their optional columns, as they do after a sensor upgrade. Any other
    difference raises InputError.
    """
    for batch in batches:
        if batch.schema.names != schema.names:
            expected, actual = set(schema.names), set(batch.schema.names)
            differing_names = sorted(expected ^ actual)
            has_flow_key = expected & actual >= _FLOW_KEY_COLUMNS
            if differing_names and (not has_flow_key or set(PAYLOADS) & set(differing_names)):
                raise InputError(
                    f"the inputs differ in columns ({', '.join(differing_names)}); "
                    "write each to a separate file"
                )
            if extra_names := ", ".join(sorted(actual - expected)):
                statistics.warn_once(f"Columns that the first records lack are not written: {extra_names}.")
            for name in expected - actual:
                batch = batch.append_column(name, pa.nulls(len(batch), schema.field(name).type))
        yield batch if batch.schema == schema else batch.select(schema.names).cast(schema)


def check_output_is_not_input(url: str, inputs: Iterable[FileEntry]) -> None:
    """Raise InputError if the output `url` resolves to the same path as one of `inputs`."""
    if os.path.realpath(url) in {os.path.realpath(entry.url) for entry in inputs}:
        raise InputError(f"{url}: is one of the inputs; set --out to a different path")


def write_table(
    storage: Storage,
    url: str,
    batches: Iterable[pa.RecordBatch],
    empty_schema: pa.Schema,
    statistics: ReadStatistics | None = None,
) -> None:
    """Write `batches` to `url` atomically, with the schema of the first batch.

    `empty_schema` is used if there is no batch. `statistics` receives warnings about dropped columns.
    """
    suffix = Path(url).suffix
    write_batches = _WRITERS_BY_SUFFIX.get(suffix.lower())
    if write_batches is None:
        raise InputError(f"{url}: the suffix is {suffix!r}, but must be .parquet, .csv or .jsonl")
    is_local = "://" not in url
    try:
        if is_local:
            Path(url).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".idscore-", dir=Path(url).parent if is_local else None
        ) as temporary_directory:
            path, remaining_batches = Path(temporary_directory, "table"), iter(batches)
            first_batch = next(remaining_batches, None)
            if first_batch is None:
                first_batch = pa.RecordBatch.from_pylist([], empty_schema)
            schema, all_batches = first_batch.schema, chain([first_batch], remaining_batches)
            write_batches(path, schema, _conform_batches(schema, all_batches, statistics or ReadStatistics()))
            if pa.binary() in schema.types:  # Payloads can contain passwords.
                path.chmod(0o600)
            if is_local:
                os.replace(path, url)
            else:
                storage.write(url, path.read_bytes())
    except OSError as error:
        raise InputError(f"{url}: {error.strerror or error}") from error
