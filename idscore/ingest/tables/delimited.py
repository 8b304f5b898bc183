"""Reads delimited text: CSV, TSV, Zeek's logs and ARFF.

`fast_csv_parser` handles most blocks. Arrow parses the other blocks directly to numbers. Only if that
fails is a block cleaned and parsed again, as strings if necessary.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.tables.dialect import Dialect, sniff_dialect, split_first_lines
from idscore.ingest.tables.fast_csv_parser import count_byte, parse_simple_block
from idscore.ingest.tables.line_blocks import MAX_LINE_BYTES, report_truncated_row
from idscore.ingest.tables.raw_table import SAMPLE_ROWS, CellBatch, ColumnSelection, RawTable
from idscore.ingest.tables.value_parsers import match_pattern
from idscore.records.arrow_conversion import CATEGORY, to_boolean_mask
from idscore.records.read_statistics import ReadStatistics

NON_ROW_REASON = "empty, title, comment and repeated header lines"
_CHUNK_BYTES = 1 << 20
"""Arrow parses faster in chunks that fit the CPU cache."""


def _compile_non_row_pattern(dialect: Dialect) -> re.Pattern[bytes]:
    """Return a pattern that matches comment lines, lines without values, and repeated headers."""
    delimiter = re.escape(dialect.delimiter)
    header = delimiter.join(f' *"?{re.escape(name.strip())}"? *' for name in dialect.header)
    comment = rf"[ \t]*{dialect.comment_prefix}.*" if dialect.comment_prefix else rf"#[^{delimiter}\n]*"
    return re.compile(rf'^(?:{comment}|[ \t"{delimiter}]+|{header})$'.encode(), re.MULTILINE | re.IGNORECASE)


class _DelimitedParser:
    """Parses the blocks of one table. `line_offset` is the number of lines before the table's first row."""

    def __init__(self, dialect: Dialect, url: str, statistics: ReadStatistics, line_offset: int) -> None:
        self._dialect, self._url, self._statistics, self._line_offset = dialect, url, statistics, line_offset
        delimiter = re.escape(dialect.delimiter)
        cell = rf'(?:"[^"\n]*+")*+[^{delimiter}\n]*+' if dialect.quote == '"' else rf"[^{delimiter}\n]*+"
        row = rf"(?:{cell}{delimiter}){{{len(dialect.header) - 1}}}{cell}"
        self._trailing_delimiter_pattern = re.compile(rf"^({row}){delimiter}(?=\r?$)".encode(), re.MULTILINE)
        self._non_row_pattern = _compile_non_row_pattern(dialect)
        self.has_decimal_comma = False

    def _read_csv(
        self, block: bytes, data_types: dict[int, pa.DataType], line_offset: int, report_errors: bool
    ) -> list[pa.Array]:
        """Parse `block` with Arrow. An empty line becomes a row of nulls, which preserves line numbers.

        On invalid input, raise InputError with the line number if `report_errors`, else ArrowInvalid.
        """
        dialect, invalid_rows = self._dialect, []

        def reject_row(row: csv.InvalidRow) -> str:
            invalid_rows.append(row)
            return "error"

        has_quotes = bool(dialect.quote) and dialect.quote.encode() in block
        chunk_bytes = len(block) + 1 if report_errors or len(block) < _CHUNK_BYTES else _CHUNK_BYTES
        names = list(map(str, range(len(dialect.header))))
        try:
            table = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=chunk_bytes),
                csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=has_quotes and dialect.quote,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=reject_row if report_errors else None,
                ),
                csv.ConvertOptions(
                    column_types={str(index): data_type for index, data_type in data_types.items()},
                    include_columns=list(map(str, data_types)),
                    null_values=["", "-"],
                    strings_can_be_null=True,
                    decimal_point="," if self.has_decimal_comma else ".",
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if not report_errors:
                raise
            if not invalid_rows:
                raise InputError(f"{self._url}, after line {line_offset}: {error}") from error
            row = invalid_rows[0]
            raise InputError(
                f"{self._url}, line {line_offset + row.number}: has {row.actual_columns} cells, "
                f"but the table has {len(names)} columns"
            ) from error
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]

    def _normalize_delimiters(self, block: bytes) -> bytes:
        """Reduce the runs of spaces that separate cells to a single delimiter."""
        if self._dialect.has_spaces_for_tabs:
            return block.replace(b"   ", b"\t")
        if self._dialect.delimiter == " ":
            return re.sub(rb"(?m)^ +| +(?= |\r|$)", b"", block)
        return block

    def _clear_non_row_lines(self, block: bytes) -> bytes:
        """Replace each line that is not a row with an empty line, and normalize line endings."""
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for fields in re.findall(rb"#fields\W(.*)", block) if self._dialect.comment_prefix else []:
            if re.findall(r"[^\s,;]+", fields.decode()) != self._dialect.header:
                raise InputError(
                    f"{self._url}: a later #fields line differs from the first. Split the file at that line"
                )
        return self._non_row_pattern.sub(b"", block) or b"\n"

    def parse_with_arrow(
        self, block: bytes, data_types: dict[int, pa.DataType], line_offset: int
    ) -> list[pa.Array]:
        """Parse the columns in `data_types`, keyed by header index. Return strings if conversion fails."""
        block, has_numeric_column = self._normalize_delimiters(block), pa.float64() in data_types.values()
        with suppress(pa.ArrowInvalid):
            # Without a numeric column, a repeated header would be accepted as a row.
            if has_numeric_column:
                return self._read_csv(block, data_types, line_offset, report_errors=False)
        block = self._clear_non_row_lines(block if block.endswith((b"\n", b"\r")) else block + b"\n")
        block = self._trailing_delimiter_pattern.sub(rb"\1", block)
        with suppress(pa.ArrowInvalid):
            return self._read_csv(block, data_types, line_offset, report_errors=False)
        return self._read_csv(block, dict.fromkeys(data_types, CATEGORY), line_offset, report_errors=True)

    def _drop_invalid_last_row(self, block: bytes) -> bytes:
        """Remove the last row of `block` if it is truncated or is a spreadsheet's row of totals."""
        delimiter = self._dialect.delimiter.encode()
        line_start = block.rfind(b"\n", 0, -1) + 1 or block.rfind(b"\r", 0, -2) + 1
        last_line = self._normalize_delimiters(block[line_start:])
        has_total_label = last_line.split(delimiter)[0].lower() in (b"total", b"grand total")
        if has_total_label and delimiter * 2 in last_line.rstrip() + delimiter:
            self._statistics.skipped["rows of totals"] += 1
            return block[:line_start]
        lacks_cells = last_line.count(delimiter) < len(self._dialect.header) - 1
        is_truncated = lacks_cells and not last_line.endswith((b"\n", b"\r"))
        if is_truncated and self._clear_non_row_lines(last_line).strip():
            report_truncated_row(self._url, self._statistics)
            return block[:line_start]
        return block

    def _check_quotes(self, block: bytes, line_offset: int) -> None:
        """Raise InputError for an unclosed quote, which would merge all later rows into one cell."""
        quote, delimiter = self._dialect.quote, re.escape(self._dialect.delimiter)
        pattern = rf"(?m)(?:^|{delimiter}){quote}(?:[^{quote}]++|{quote * 2})*+\Z"
        if match := re.search(pattern.encode(), block):
            line_number = line_offset + len(block[: match.start() + 1].splitlines())
            raise InputError(f"{self._url}, line {line_number}: a quote is never closed")

    def align_blocks_to_rows(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield blocks of complete rows, by joining blocks that were split inside a quoted cell."""
        remainder, quote, line_offset = b"", self._dialect.quote.encode(), self._line_offset
        for block in blocks:
            block, remainder = self._drop_invalid_last_row(remainder + block), b""
            if quote and quote in block and count_byte(block, quote) % 2:
                if len(block) < MAX_LINE_BYTES:
                    remainder = block
                    continue
                self._check_quotes(block, line_offset)
            if block:
                yield block
            line_offset += count_byte(block, b"\n")
        if remainder:
            self._check_quotes(remainder, line_offset)
            yield remainder

    def read_cells(self, blocks: Iterator[bytes], selection: ColumnSelection) -> Iterator[CellBatch]:
        """Yield the columns in `selection` for each of `blocks`, which must consist of complete rows."""
        data_types = {
            index: pa.float64() if is_numeric else CATEGORY for index, is_numeric in selection.items()
        }
        line_offset = self._line_offset
        for block in blocks:
            parsed_block = parse_simple_block(
                self._normalize_delimiters(block), selection, self._dialect, self.has_decimal_comma
            )
            if parsed_block and not self._clear_non_row_lines(parsed_block.unparsed_lines).strip(b"\n"):
                columns, is_row = parsed_block.columns, parsed_block.is_row
            else:
                columns, is_row = _drop_null_rows(self.parse_with_arrow(block, data_types, line_offset))
            line_numbers = line_offset + 1 + np.flatnonzero(is_row)
            line_offset += len(is_row)
            if len(line_numbers) < len(is_row):
                self._statistics.skipped[NON_ROW_REASON] += len(is_row) - len(line_numbers)
            yield CellBatch(dict(zip(data_types, columns, strict=True)), line_numbers)


def _drop_null_rows(columns: list[pa.Array]) -> tuple[list[pa.Array], np.ndarray]:
    """Return `columns` without the rows that are entirely null, and a mask of the retained rows."""
    if not all(column.null_count for column in columns):
        return columns, np.ones(len(columns[0]), bool)
    has_value = reduce(pc.or_, (column.is_valid() for column in columns))
    return [column.filter(has_value) for column in columns], to_boolean_mask(has_value)


def _has_decimal_commas(sample: list[pa.Array], delimiter: str) -> bool:
    """Return True if `sample` has an unambiguous decimal comma. An ambiguous 1,234 is rejected later."""
    cells = pa.concat_arrays(sample)
    if b"," not in cells.buffers()[2].to_pybytes():
        return False
    cells = cells.unique()
    pattern = r"^ *-?(0,\d+|\d{4,},\d+|\d+,(\d\d?|\d{4,})|\d,\d+[eE][-+]?\d+) *$"
    if delimiter == "," and match_pattern(cells, r"^ *-?\d+\.\d+ *$").any():
        return False
    return bool(match_pattern(cells, pattern).any())


def open_delimited(
    first_block: bytes,
    remaining_blocks: Iterator[bytes],
    url: str,
    layouts: Sequence[TableLayout],
    statistics: ReadStatistics,
    line_offset: int = 0,
) -> RawTable:
    """Open a delimited table. `line_offset` is the number of lines in the file before `first_block`."""
    lines = split_first_lines(first_block)
    dialect = sniff_dialect(lines, layouts, url)
    if dialect.title_line_count:
        statistics.skipped[NON_ROW_REASON] += dialect.title_line_count
    line_offset += dialect.first_row_index
    parser = _DelimitedParser(dialect, url, statistics, line_offset)
    header_bytes = sum(map(len, lines[: dialect.first_row_index]))
    blocks = parser.align_blocks_to_rows(chain([first_block[header_bytes:]], remaining_blocks))
    sample_block = next(blocks, b"")
    sample_bytes = sum(map(len, lines[dialect.first_row_index :][:SAMPLE_ROWS]))
    if dialect.quote and sample_block.count(dialect.quote.encode(), 0, sample_bytes) % 2:
        sample_bytes = len(sample_block)
    string_types = dict.fromkeys(range(len(dialect.header)), pa.string())
    sample, _ = _drop_null_rows(
        parser.parse_with_arrow(sample_block[:sample_bytes], string_types, line_offset)
    )
    sample = [column if column.type == pa.string() else column.cast(pa.string()) for column in sample]
    parser.has_decimal_comma = _has_decimal_commas(sample, dialect.delimiter)
    blocks = chain([sample_block] if sample_block else [], blocks)
    return RawTable(
        url,
        dialect.layout,
        dialect.header,
        sample,
        lambda selection: parser.read_cells(blocks, selection),
        parser.has_decimal_comma,
    )
