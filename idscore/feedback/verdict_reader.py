"""Parsing of analysts' verdicts from tables that a SIEM or a spreadsheet exports."""

import re
from collections.abc import Iterator

import pyarrow as pa

from idscore.api.feedback import INCIDENT_PATTERN
from idscore.errors import InputError
from idscore.ingest.files.decompression import open_decompressed
from idscore.ingest.sources.listing import resolve_inputs
from idscore.ingest.tables.layouts import normalize_name
from idscore.ingest.tables.raw_table import RawTable
from idscore.ingest.tables.table_reader import open_table
from idscore.records.labels import ATTACK, normalize_label
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN
from idscore.storage.router import Storage

_ID_COLUMNS = ("(.*_)?incident_?id", "incident", "id")
_VERDICT_COLUMNS = ("(.*_)?verdict", "disposition", "classification", "label")
# Without this mapping, each of these values would be parsed as the name of an attack family.
_VERDICT_PATTERNS = {
    r"(false|benign)_?(positive|alarm)(_.*)?|fp|clear(ed)?|clean|harmless|safe|expected|ok": BENIGN,
    r"true_?positive(_.*)?|tp|confirmed|malicious|attack|anomaly": ATTACK,
    r"new|open|closed|pending|in_?progress|undetermined|inconclusive|suspicious|duplicate|none|tbd": None,
}


def parse_verdict(value: str) -> str | None:
    """Return BENIGN, a family name, ATTACK (meaning the alert's family), or None if `value` is undecided."""
    for pattern, label in _VERDICT_PATTERNS.items():
        if re.fullmatch(pattern, normalize_name(value)):
            return label
    return normalize_label(value)


def _find_column_index(table: RawTable, patterns: tuple[str, ...], column_name: str) -> int:
    """Return the index of the column that matches the earliest of `patterns`. Errors cite `column_name`."""
    for pattern in patterns:
        indices = [
            index for index, name in enumerate(table.header) if re.fullmatch(pattern, normalize_name(name))
        ]
        if len(indices) > 1:
            names = " and ".join(repr(table.header[index]) for index in indices)
            raise InputError(f"{table.name}: {names} could each be the {column_name} column; expected one")
        if indices:
            return indices[0]
    raise InputError(
        f"{table.name}: has no column named {column_name}. Its columns are {', '.join(table.header[:20])}"
    )


def _read_verdict_rows(table: RawTable) -> Iterator[tuple[str, str]]:
    """Yield (incident id, label) for each row of `table` that has a decided verdict."""
    column_indices = (
        _find_column_index(table, _ID_COLUMNS, "incident_id"),
        _find_column_index(table, _VERDICT_COLUMNS, "verdict"),
    )
    for cells in table.read(dict.fromkeys(column_indices, False)):
        raw_ids, raw_verdicts = (
            cells.columns[index].cast(pa.string()).to_pylist() for index in column_indices
        )
        for line_number, raw_id, raw_verdict in zip(cells.line_numbers, raw_ids, raw_verdicts, strict=True):
            if not (label := parse_verdict(raw_verdict or "")):
                continue
            incident_id = (raw_id or "").strip().lstrip("'").lower()
            if not re.match(INCIDENT_PATTERN, incident_id):
                raise InputError(
                    f"{table.name}, {table.position_unit} {line_number}: {incident_id[:40]!r} is not an "
                    "incident id; expected 24 hex digits. In a spreadsheet, format the column as text"
                )
            yield incident_id, label


def read_verdicts(storage: Storage, url: str, statistics: ReadStatistics) -> dict[str, str]:
    """Return the labels in the file or directory `url` by incident id, and add warnings to `statistics`.

    The last verdict for an incident takes precedence. The files of a directory are read in name order.
    """
    verdicts: dict[str, str] = {}
    table_statistics = ReadStatistics()
    for entry in resolve_inputs(storage, [url]):
        with storage.open(entry.url) as stream:
            table = open_table(*open_decompressed(stream, entry.url), entry.url, [], table_statistics)
            verdicts.update(_read_verdict_rows(table))
    statistics.warnings += table_statistics.warnings
    if not verdicts:
        statistics.warnings.append(f"{url}: holds no verdict.")
    return verdicts
