"""Converts flow tables to records.

1. A format module (`delimited`, `json_lines`, `parquet`) detects the layout and yields untyped cells.
2. `column_inference` assigns a type to each column.
3. `value_parsers` and `timestamp_parser` convert the cells.
4. `flow_normalization` converts the result to the names and units of the flow meter.
"""

import io
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.tables import value_parsers
from idscore.ingest.tables.column_inference import ColumnPlan, ColumnType, plan_columns
from idscore.ingest.tables.delimited import open_delimited
from idscore.ingest.tables.flow_normalization import normalize_flow_columns
from idscore.ingest.tables.json_lines import is_json, open_json_lines
from idscore.ingest.tables.layouts import ColumnNaming, load_catalogue, normalize_name
from idscore.ingest.tables.line_blocks import read_line_blocks
from idscore.ingest.tables.raw_table import CellBatch, CellError, RawTable
from idscore.ingest.tables.timestamp_parser import TimestampParser
from idscore.records.arrow_conversion import (
    build_finite_array,
    from_column_dict,
    to_boolean_mask,
    to_float64,
    to_string_array,
)
from idscore.records.labels import merge_labels
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import LABEL

_NUMERIC_TYPES = (ColumnType.NUMBER, ColumnType.PORT)
_IDENTIFIER_TYPES = (ColumnType.EXCLUDED, ColumnType.ADDRESS, ColumnType.TIMESTAMP, ColumnType.DATE_PART)
_METADATA_TYPES = (ColumnType.EXCLUDED, ColumnType.LABEL, ColumnType.FILTER)


def is_parquet(prefix: bytes) -> bool:
    """Return True if `prefix`, the first bytes of a file, starts with the Parquet magic number."""
    return prefix.startswith(b"PAR1")


def open_table(
    prefix: bytes,
    stream: io.BufferedIOBase,
    url: str,
    layouts: Sequence[TableLayout],
    statistics: ReadStatistics,
) -> RawTable:
    """Open a Parquet, JSON Lines or delimited table. `prefix` and `stream` come from `open_decompressed`."""
    if is_parquet(prefix):
        from idscore.ingest.tables.parquet import open_parquet

        return open_parquet(stream, url, layouts)
    first_block, remaining_blocks = read_line_blocks(prefix, stream, url)
    open_text_table = open_json_lines if is_json(first_block) else open_delimited
    return open_text_table(first_block, remaining_blocks, url, layouts, statistics)


class _RecordConverter:
    """Converts the cell batches of one table to record batches."""

    def __init__(self, table: RawTable, labels_time_zone: str | None) -> None:
        self._table, self._naming = table, ColumnNaming(table.layout)
        self._layout = layout = table.layout or load_catalogue().common
        self._scale_factors = {self._naming(name): factor for name, factor in layout.scale.items()}
        self.unknown_protocol_counts: Counter[str] = Counter()
        self._parsers: dict[ColumnType, Callable[[pa.Array], pa.Array]] = {
            ColumnType.NUMBER: lambda cells: value_parsers.parse_numbers(cells, table.has_decimal_comma),
            ColumnType.PORT: lambda cells: value_parsers.parse_ports(cells, table.has_decimal_comma),
            ColumnType.TIMESTAMP: TimestampParser(
                labels_time_zone or layout.time_zone,
                layout.day_first,
                table.has_decimal_comma,
                reject_serial_dates=layout.meter != "zeek",
            ),
            ColumnType.CATEGORY: value_parsers.parse_categories,
            ColumnType.ADDRESS: value_parsers.parse_addresses,
            ColumnType.PROTOCOL: value_parsers.parse_protocols_strictly
            if labels_time_zone and not table.layout
            else value_parsers.parse_protocols,
            ColumnType.PAYLOAD: lambda cells: cells.cast(pa.binary()),
        }

    def _iter_parsable_columns(
        self, columns: list[ColumnPlan], cells: dict[int, pa.Array]
    ) -> Iterator[tuple[ColumnPlan, pa.Array]]:
        """Yield each column that has a parser, with its cells. `date` and `time` are joined as `start`."""
        yield from ((column, cells[column.index]) for column in columns if column.type in self._parsers)
        date_parts = [column for column in columns if column.type == ColumnType.DATE_PART]
        if date_parts:
            date_parts.sort(key=lambda column: column.name)
            timestamps = pc.binary_join_element_wise(
                *(cells[column.index].cast(pa.string()) for column in date_parts), to_string_array([" "])[0]
            )
            yield replace(date_parts[0], name="start", type=ColumnType.TIMESTAMP), timestamps

    def exclude_unparsable_columns(
        self, columns: list[ColumnPlan], statistics: ReadStatistics
    ) -> list[ColumnPlan]:
        """Validate against the sample the types that were inferred from column names alone.

        A timestamp, address or port column that fails to parse is excluded with a warning. A protocol
        column that contains names becomes the category `protocol_name`.
        """
        sample, replacements = dict(enumerate(self._table.sample)), {}
        for column, cells in self._iter_parsable_columns(columns, sample):
            if column.type == ColumnType.PROTOCOL and value_parsers.match_pattern(cells, "[a-zA-Z]").any():
                replacements[column.index] = replace(column, name="protocol_name", type=ColumnType.CATEGORY)
            elif column.type in (ColumnType.TIMESTAMP, ColumnType.ADDRESS, ColumnType.PORT):
                try:
                    self._parsers[column.type](cells)
                except CellError as error:
                    statistics.warnings.append(
                        f"{self._table.name}: column {column.header_name!r} is not used: {error}"
                    )
                    replacements |= {
                        candidate.index: replace(candidate, type=ColumnType.EXCLUDED)
                        for candidate in columns
                        if candidate.index == column.index
                        or (column.name == "start" and candidate.type == ColumnType.DATE_PART)
                    }
        return [replacements.get(column.index, column) for column in columns]

    def filter_rows(
        self, columns: list[ColumnPlan], cells: CellBatch, statistics: ReadStatistics
    ) -> CellBatch:
        """Return the rows of `cells` that satisfy the layout's `where`, and count the others as skipped."""
        for key, required_value in self._layout.where.items():
            for column in (column for column in columns if column.name == self._naming(key)):
                mask = value_parsers.match_string(cells.columns[column.index], required_value)
                if mask.false_count:
                    statistics.skipped[f"lines whose {key} is not {required_value}"] += mask.false_count
                    filtered_columns = {index: array.filter(mask) for index, array in cells.columns.items()}
                    cells = CellBatch(filtered_columns, cells.line_numbers[to_boolean_mask(mask)])
        return cells

    def convert_batch(self, columns: list[ColumnPlan], cells: CellBatch) -> pa.RecordBatch:
        """Parse `cells` into records. Raise InputError with the line and column of an invalid cell."""
        arrays, table = {}, self._table
        for column, raw_array in self._iter_parsable_columns(columns, cells.columns):
            try:
                arrays[column.name] = self._parsers[column.type](raw_array)
            except CellError as error:
                line_number = cells.line_numbers[error.row_index]
                location = f"{table.name}, {table.position_unit} {line_number}, column {column.header_name!r}"
                is_inferred = not table.layout and column.type == ColumnType.NUMBER
                hint = f". If it is categorical, list {column.name} under categories" if is_inferred else ""
                raise InputError(f"{location}: {error}{hint}") from error
            if column.name in ("protocol", "protocol_name"):
                self.unknown_protocol_counts += value_parsers.count_unknown_protocols(raw_array)
            if column.type == ColumnType.NUMBER and column.name in self._scale_factors:
                scaled_values = to_float64(arrays[column.name]) * self._scale_factors[column.name]
                arrays[column.name] = build_finite_array(scaled_values)
        normalize_flow_columns(arrays, self._layout.meter)
        if labels := [cells.columns[column.index] for column in columns if column.type == ColumnType.LABEL]:
            arrays[LABEL] = merge_labels(labels, len(cells.line_numbers))
        return from_column_dict(arrays)


def convert_table(
    table: RawTable,
    statistics: ReadStatistics,
    inferred_types: dict[str, str],
    categories: Collection[str] = (),
    labels_time_zone: str | None = None,
) -> Iterator[pa.RecordBatch]:
    """Yield the records of `table`. See `plan_columns` for `inferred_types` and `categories`.

    `labels_time_zone` is set only for a labelsFrom table. In such a table, an unparsable column raises
    InputError instead of being excluded.
    """
    converter = _RecordConverter(table, labels_time_zone)
    columns = plan_columns(table, inferred_types, categories)
    if not table.layout and not labels_time_zone:
        columns = converter.exclude_unparsable_columns(columns, statistics)
    statistics.excluded_columns |= {
        normalize_name(column.header_name)
        for column in columns
        if column.type in _IDENTIFIER_TYPES or column.name == "src_port"
    }
    if all(column.type in _METADATA_TYPES for column in columns):
        raise InputError(
            f"{table.name}: no feature column found. The columns are {', '.join(table.header[:20])}"
        )
    selection = {
        column.index: column.type in _NUMERIC_TYPES
        for column in columns
        if column.type != ColumnType.EXCLUDED
    }
    for cells in table.read(selection):
        cells = converter.filter_rows(columns, cells, statistics)
        if len(cells.line_numbers):
            yield converter.convert_batch(columns, cells)
    if unknown_counts := converter.unknown_protocol_counts:
        # A longer name is not quoted, because in a malformed row it may be a password.
        names = ", ".join(
            repr(name) if len(name) <= 4 else "..." for name, _ in unknown_counts.most_common(5)
        )
        statistics.warnings.append(
            f"{table.name}: {unknown_counts.total():,} records have no protocol number. Unknown: {names}"
        )


def read_table(
    table: RawTable, categories: Collection[str], statistics: ReadStatistics, inferred_types: dict[str, str]
) -> Iterator[pa.RecordBatch]:
    """Yield one record per row of `table`, in order, and add a warning if there are none.

    See `plan_columns` for `categories` and `inferred_types`.
    """
    batch = None
    for batch in convert_table(table, statistics, inferred_types, categories):
        yield batch
    # Suricata can write each event type to a separate file. Those lines are already counted as skipped.
    if batch is None and not (table.layout and table.layout.where):
        statistics.warnings.append(f"{table.name}: contains no records")
