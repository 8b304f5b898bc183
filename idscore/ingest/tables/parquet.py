"""Opens Parquet files and in-memory Arrow tables, with the same column types for both."""

import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.tables.layouts import find_layout_by_header
from idscore.ingest.tables.raw_table import SAMPLE_ROWS, CellBatch, ColumnSelection, RawTable
from idscore.records.arrow_conversion import is_string_type, to_single_batch

BATCH_ROWS = 32_768


@contextmanager
def _translate_errors(table_name: str, format_name: str = "Parquet") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{table_name}: cannot be read as {format_name}: {error}") from error


def _cast_to_sample(column: pa.Array) -> pa.Array:
    """Cast `column` to strings. Return binary nulls for a nested or binary column."""
    is_opaque = pa.types.is_nested(column.type) or "binary" in str(column.type)
    return pa.nulls(len(column), pa.binary()) if is_opaque else column.cast(pa.string())


def open_parquet(stream: io.BufferedIOBase, url: str, layouts: Sequence[TableLayout]) -> RawTable:
    """Open the Parquet file in `stream` with the first of `layouts` that matches its columns."""
    # The metadata is at the end of the file, and `stream` cannot seek. The copy is deleted when the rows
    # have been read or the table is garbage-collected.
    temporary_file = tempfile.TemporaryFile()  # noqa: SIM115
    with _translate_errors(url):
        shutil.copyfileobj(stream, temporary_file, 1 << 20)
        parquet_file = parquet.ParquetFile(temporary_file, pre_buffer=False, buffer_size=1 << 20)
        schema = parquet_file.schema_arrow
        first_batch = next(parquet_file.iter_batches(SAMPLE_ROWS, use_threads=False), None)
        sample_columns = first_batch.columns if first_batch else [pa.nulls(0, field.type) for field in schema]
        sample = [_cast_to_sample(column) for column in sample_columns]

    def read_cells(selection: ColumnSelection) -> Iterator[CellBatch]:
        row_offset = 0
        with temporary_file, _translate_errors(url):
            for batch in parquet_file.iter_batches(BATCH_ROWS, use_threads=False):
                columns = {index: batch.column(index) for index in selection}
                yield CellBatch(columns, row_offset + 1 + np.arange(batch.num_rows))
                row_offset += batch.num_rows

    layout = find_layout_by_header(schema.names, layouts)
    return RawTable(url, layout, schema.names, sample, read_cells, position_unit="row")


def _cast_to_parquet_type(column: pa.Array) -> pa.Array:
    """Decode non-string dictionaries and view types, which the Parquet reader never returns."""
    if pa.types.is_dictionary(column.type) and not is_string_type(column.type.value_type):
        return _cast_to_parquet_type(column.dictionary).take(column.indices)
    target_type = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}.get(column.type.id)
    return column.cast(target_type) if target_type else column


def open_arrow(table: pa.Table, table_name: str, layouts: Sequence[TableLayout]) -> RawTable:
    """Open an in-memory `table`. `table_name` identifies it in error messages."""
    with _translate_errors(table_name, "a table"):
        sample_columns = to_single_batch(table[:SAMPLE_ROWS]).columns
        sample = [_cast_to_sample(_cast_to_parquet_type(column)) for column in sample_columns]

    def read_cells(selection: ColumnSelection) -> Iterator[CellBatch]:
        with _translate_errors(table_name, "a table"):
            for row_offset in range(0, len(table), BATCH_ROWS):
                rows = table.slice(row_offset, BATCH_ROWS)
                columns = {
                    index: _cast_to_parquet_type(rows.column(index).combine_chunks()) for index in selection
                }
                yield CellBatch(columns, row_offset + 1 + np.arange(len(rows)))

    layout = find_layout_by_header(table.column_names, layouts)
    return RawTable(table_name, layout, table.column_names, sample, read_cells, position_unit="row")
