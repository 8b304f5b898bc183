"""Opens the flow tables in a text file, and skips Zeek's and Suricata's other logs.

A log is classified by its declared type: `#path` in Zeek's TSV, `_path` in its JSON, and `event_type` in
EVE (through that layout's `where`). If a log declares no type, its file name is used.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.files.sensor_files import (
    CONN_LOG_TYPE,
    SENSOR_FILE_REASON,
    is_standard_non_flow_type,
    parse_log_name,
)
from idscore.ingest.tables.delimited import open_delimited
from idscore.ingest.tables.dialect import find_zeek_fields, sniff_dialect, split_first_lines
from idscore.ingest.tables.json_lines import is_json, open_json_lines, read_first_keys
from idscore.ingest.tables.layouts import ColumnNaming, find_layout_by_header, load_catalogue, normalize_name
from idscore.ingest.tables.line_blocks import count_line_breaks, read_line_blocks
from idscore.ingest.tables.raw_table import RawTable
from idscore.records.read_statistics import ReadStatistics

NON_FLOW_REASON = "lines of Zeek and Suricata logs that hold no flows"
HEADERLESS_REASON = "lines before the first #fields line"

_TSV_DIRECTIVE = re.compile(rb"#(separator|path|fields)[\t,; ]+([^\r\n]*)")
_JSON_PATH = re.compile(rb'"_path"\s*:\s*"([^"]*)"')
_ZEEK_ID_KEYS = {"uid", "uids", "fuid", "peer"}


class _SectionHeader(NamedTuple):
    """The `#path` and `#fields` of one section of a Zeek TSV log."""

    log_type: str
    """Empty if the section has no `#path`."""
    fields: tuple[str, ...]


def _count_data_lines(blocks: Iterable[bytes]) -> int:
    """Count the lines that do not start with '#'. Each block starts at the start of a line."""
    return sum(
        count_line_breaks(block)
        + (not block.endswith((b"\n", b"\r")))
        - (block.count(b"\n#") + block.startswith(b"#") if b"#" in block else 0)
        for block in blocks
        if block
    )


def _record_skipped_lines(line_count: int, statistics: ReadStatistics) -> None:
    if line_count:
        statistics.skipped[NON_FLOW_REASON] += line_count


def _split_sections(
    blocks: Iterable[bytes], statistics: ReadStatistics
) -> Iterator[tuple[_SectionHeader, int, bytes]]:
    """Split Zeek TSV at each `#fields` line. Yield each chunk's header, line offset and bytes."""
    header, log_type, line_count = None, "", 0
    for block in blocks:
        start = 0
        for match in _TSV_DIRECTIVE.finditer(block) if b"#" in block else ():
            line_start = match.start()
            while line_start and block[line_start - 1] in b" \t":
                line_start -= 1
            if line_start and block[line_start - 1] not in b"\r\n":
                continue
            value = match[2].decode().strip('\t,; "')
            if match[1] != b"fields":
                log_type = value.lower() if match[1] == b"path" else ""
                continue
            next_header = _SectionHeader(log_type, tuple(re.split(r"[\t,; ]+", value)))
            if next_header != header:
                if header and line_start > start:
                    yield header, line_count, block[start:line_start]
                elif not header and (headerless_count := _count_data_lines([block[:line_start]])):
                    statistics.skipped[HEADERLESS_REASON] += headerless_count
                line_count += count_line_breaks(block[start:line_start])
                header, start = next_header, line_start
        if header:
            yield header, line_count, block[start:]
        line_count += count_line_breaks(block[start:])


class FlowTableSelector:
    """Selects the flow tables of one file.

    A table that matches one of `custom_layouts` is read regardless of its type. `is_sensor_file` returns
    whether this file's directory contains a sensor's flow log, and is called only for a log that has no
    recognized type or layout.
    """

    def __init__(
        self,
        url: str,
        custom_layouts: Sequence[TableLayout],
        statistics: ReadStatistics,
        is_sensor_file: Callable[[], bool],
    ) -> None:
        self._url, self._statistics, self._is_sensor_file = url, statistics, is_sensor_file
        self._custom_layouts, self._layouts = custom_layouts, [*custom_layouts, *load_catalogue().layouts]
        self._log_name = parse_log_name(url)

    def read_blocks(self, prefix: bytes, content: io.BufferedIOBase) -> tuple[bytes, Iterator[bytes]]:
        """Return the result of `read_line_blocks`, or no data for an empty or binary sensor log."""
        if not prefix and (self._has_non_flow_name() or self._is_sensor_file()):
            return b"", iter(())
        # logrotate's copytruncate leaves NUL bytes at the start of a log that is still open.
        if b"\0" in prefix and self._is_non_flow_log():
            self._statistics.skipped[SENSOR_FILE_REASON] += 1
            return b"", iter(())
        return read_line_blocks(prefix, content, self._url)

    def is_sensor_text_log(self) -> bool:
        """Return True for a sensor's own non-flow log, even if its lines are in a host log's format."""
        return self._log_name.has_non_flow_type and self._is_sensor_file()

    def _has_non_flow_name(self) -> bool:
        """Sensors name their logs `TYPE.log`, so `TYPE.json` counts only in a sensor's directory."""
        name = self._log_name
        return name.has_non_flow_type and (name.extension == "log" or self._is_sensor_file())

    def _is_non_flow_log(self) -> bool:
        """Return True if the name or the directory identifies a sensor's log that contains no flows."""
        name = self._log_name
        return self._has_non_flow_name() or (
            name.extension == "log" and not name.is_flow_log and self._is_sensor_file()
        )

    def open_tables(self, first_block: bytes, remaining_blocks: Iterator[bytes]) -> Iterator[RawTable]:
        """Yield each table in the blocks. A table must be read to its end before the next is requested."""
        blocks = chain([first_block], remaining_blocks)
        if is_json(first_block):
            yield from self._open_json_table(first_block, blocks)
        elif find_zeek_fields(split_first_lines(first_block)):
            yield from self._open_tsv_sections(blocks)
        elif self._log_name.log_type and not self._is_flow_table(first_block) and self._is_non_flow_log():
            _record_skipped_lines(_count_data_lines(blocks), self._statistics)
        else:
            yield open_delimited(first_block, remaining_blocks, self._url, self._layouts, self._statistics)

    def _is_flow_table(self, first_block: bytes) -> bool:
        """Return True if delimited text has a layout, or columns for both addresses."""
        with suppress(InputError):
            dialect = sniff_dialect(split_first_lines(first_block), self._layouts, self._url)
            return bool(dialect.layout) or {"src_ip", "dst_ip"} <= set(
                map(ColumnNaming(None), dialect.header)
            )
        return False

    def _warn_of_skipped_conn_variant(self, log_type: str) -> None:
        """A log filter can write connections under another path, either in place of conn or as a copy."""
        if (
            log_type.startswith(CONN_LOG_TYPE)
            and log_type != CONN_LOG_TYPE
            and not is_standard_non_flow_type(log_type)
        ):
            self._statistics.warn_once(
                f"Logs of type {log_type[:64]!r} are skipped. If they contain connections that the conn "
                "log lacks, give them the type conn, or add a layout for them."
            )

    def _is_selected(self, log_type: str, columns: Sequence[str]) -> bool:
        """Return whether a table with this declared type (or '') and these columns contains records."""
        layout = find_layout_by_header(columns, self._layouts)
        if layout and layout in self._custom_layouts:
            return True
        if log_type:
            return log_type == CONN_LOG_TYPE
        if layout:
            return layout.meter != "zeek" or not self._has_non_flow_name()
        # With no type and no layout, such as in a pipe, only the id columns identify a Zeek log.
        names = set(map(normalize_name, columns))
        has_zeek_ids = "ts" in names and "label" not in names and bool(names & _ZEEK_ID_KEYS)
        return not (has_zeek_ids or self._is_non_flow_log())

    def _open_tsv_sections(self, blocks: Iterator[bytes]) -> Iterator[RawTable]:
        for header, chunks in groupby(_split_sections(blocks, self._statistics), itemgetter(0)):
            _, line_offset, first_block = next(chunks)
            remaining_blocks = map(itemgetter(2), chunks)  # noqa: B031
            if self._is_selected(*header):
                # A pipe may deliver the header alone, and the column types are inferred from rows.
                while not _count_data_lines([first_block]) and (block := next(remaining_blocks, b"")):
                    first_block += block
                yield open_delimited(
                    first_block, remaining_blocks, self._url, self._layouts, self._statistics, line_offset
                )
            else:
                self._warn_of_skipped_conn_variant(header.log_type or self._log_name.log_type)
                _record_skipped_lines(
                    _count_data_lines(chain([first_block], remaining_blocks)), self._statistics
                )

    def _open_json_table(self, first_block: bytes, blocks: Iterator[bytes]) -> Iterator[RawTable]:
        keys = read_first_keys(first_block)
        layout = find_layout_by_header(keys, self._layouts)
        if layout:
            is_zeek = layout.meter == "zeek"
        else:
            # The first line of a mixed stream can be of any type.
            has_conn_records = b'"conn_state"' in first_block and b"orig_h" in first_block
            has_paths = b'"ts"' in first_block and bool(_JSON_PATH.search(first_block))
            is_zeek = "_path" in keys or has_paths or has_conn_records or not self._is_selected("", keys)
        if is_zeek and layout not in self._custom_layouts:
            if self._has_non_flow_name():
                self._warn_of_skipped_conn_variant(self._log_name.log_type)
            blocks = map(self._select_conn_lines, blocks)
        line_offset = 0
        for block in blocks:
            if block.strip():
                yield open_json_lines(block, blocks, self._url, self._layouts, self._statistics, line_offset)
                return
            line_offset += count_line_breaks(block)

    def _select_conn_lines(self, block: bytes) -> bytes:
        """Replace the lines of other logs with empty lines, which preserves line numbers."""
        if b'"id_' in block:  # Zeek's Log::default_scope_sep, and many log shippers, write id_orig_h.
            for key in (b"orig_h", b"orig_p", b"resp_h", b"resp_p"):
                block = block.replace(b'"id_%s"' % key, b'"id.%s"' % key)
        is_non_flow_file = self._has_non_flow_name()
        line_count = count_line_breaks(block) + (not block.endswith((b"\n", b"\r")))
        if b'"_path"' in block:
            if block.count(b'"_path":"conn"') == line_count:
                return block
        elif not is_non_flow_file and block.count(b'"conn_state"') == line_count:
            return block

        def is_non_flow_line(line: bytes) -> bool:
            if match := _JSON_PATH.search(line):
                return match[1].lower() != CONN_LOG_TYPE.encode()
            if is_non_flow_file:
                return bool(line.strip())
            # Zeek writes conn_state in every conn record. The parser reports a malformed line.
            is_object = line.lstrip().startswith(b"{") and line.rstrip().endswith(b"}")
            return is_object and b'"conn_state"' not in line.lower()

        lines = block.splitlines(keepends=True)
        skip_mask = list(map(is_non_flow_line, lines))
        _record_skipped_lines(sum(skip_mask), self._statistics)
        return b"".join(
            b"\n" if is_skipped else line for line, is_skipped in zip(lines, skip_mask, strict=True)
        )
