"""Reads a source's labelsFrom, a table or Suricata's alerts, as rules that label flows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.errors import InputError
from idscore.ingest.files.decompression import open_decompressed
from idscore.ingest.files.sensor_files import is_auxiliary_file
from idscore.ingest.sources.listing import SensorFile
from idscore.ingest.tables.layouts import ColumnNaming, load_catalogue
from idscore.ingest.tables.raw_table import RawTable
from idscore.ingest.tables.sensor_logs import FlowTableSelector
from idscore.ingest.tables.table_reader import convert_table, is_parquet, open_table
from idscore.ingest.tables.value_parsers import match_pattern
from idscore.records.arrow_conversion import from_column_dict, from_numpy, to_column_dict
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import LABEL, TIMESTAMP_TYPE
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

CONDITION_COLUMNS = {
    "src_ip": pa.string(),
    "dst_ip": pa.string(),
    "src_port": pa.int32(),
    "dst_port": pa.int32(),
    "protocol": pa.int32(),
    "start": TIMESTAMP_TYPE,
    "end": TIMESTAMP_TYPE,
}
_CONDITION_NAME_PATTERN = r"(^|_)(ip|addr|address|port|attacker|victim|from|until)$"
"""Names that suggest a condition. Ignoring such a column would make every rule match too many flows."""

# Alerts that report a peer's reputation or an observation, and do not identify a flow as an attack.
_INFORMATIONAL_SIGNATURE_PATTERN = (
    r"^(ET (CINS|DROP|COMPROMISED|3CORESec|TOR|INFO|POLICY|HUNTING)|SURICATA) |Poor Reputation"
)
_INFORMATIONAL_CATEGORY_PATTERN = (
    r"^(Not Suspicious Traffic|Unknown Traffic|Misc activity|Generic Protocol Command Decode)$"
)


@dataclass(frozen=True)
class LabelRules:
    """The rules of one labelsFrom, in file order."""

    table: pa.RecordBatch
    """One row per rule: CONDITION_COLUMNS, in which null matches any value, and a label."""
    file_rule_counts: list[tuple[str, int]]
    """The URL of each file, and its number of rules."""

    def describe_rule(self, index: int) -> str:
        """Return the file and the non-null values of the rule at `index`, for use in messages."""
        values = {
            name: column[index : index + 1].cast(pa.string())[0].as_py()
            for name, column in to_column_dict(self.table).items()
        }
        end_indices = np.cumsum([rule_count for _, rule_count in self.file_rule_counts])
        url, _ = self.file_rule_counts[np.searchsorted(end_indices, index, "right")]
        return f"{url}: " + ", ".join(
            f"{name} {value}" for name, value in values.items() if value is not None
        )


def _label_alerts(columns: dict[str, pa.Array], all_alerts: bool) -> np.ndarray:
    """Add `label` and `end` to the alert `columns`. Return a mask of the alerts to use as rules."""
    signature, category = (columns[name].cast(pa.string()) for name in ("alert_signature", "alert_category"))
    columns[LABEL], columns["end"] = pc.coalesce(category, signature), columns["start"]
    is_informational = match_pattern(signature, _INFORMATIONAL_SIGNATURE_PATTERN)
    is_informational |= match_pattern(category, _INFORMATIONAL_CATEGORY_PATTERN)
    return ~is_informational | all_alerts


def _open_tables(
    storage: Storage, entry: FileEntry, settings: ReaderSettings, statistics: ReadStatistics
) -> Iterator[RawTable]:
    """Yield the tables in one file of labelsFrom. A sensor's auxiliary files and other logs yield none."""
    is_sensor_file, layouts = isinstance(entry, SensorFile), [*settings.layouts, load_catalogue().alerts]
    if is_sensor_file and is_auxiliary_file(entry.url):
        return
    with storage.open(entry.url) as stream:
        prefix, content = open_decompressed(stream, entry.url)
        if is_parquet(prefix):
            yield open_table(prefix, content, entry.url, [*layouts, *load_catalogue().layouts], statistics)
            return
        selector = FlowTableSelector(entry.url, layouts, statistics, lambda: is_sensor_file)
        first_block, remaining_blocks = selector.read_blocks(prefix, content)
        if first_block:
            yield from selector.open_tables(first_block, remaining_blocks)


def _check_rule_columns(table: RawTable, naming: ColumnNaming, columns: dict[str, pa.Array]) -> None:
    """Raise InputError if `columns` lacks a label or a condition, or a condition would be ignored."""
    condition_names = ", ".join(CONDITION_COLUMNS)
    if LABEL not in columns or not columns.keys() & CONDITION_COLUMNS.keys():
        raise InputError(f"{table.name}: labelsFrom needs a label column, and one of {condition_names}")
    for header_name in table.header:
        name = naming(header_name)
        if re.search(_CONDITION_NAME_PATTERN, name) and name not in CONDITION_COLUMNS:
            raise InputError(
                f"{table.name}: labelsFrom cannot use {header_name!r}. Rename it to one of {condition_names}"
            )


def _read_table_rules(
    table: RawTable, source: SourceSpec, statistics: ReadStatistics
) -> Iterator[pa.RecordBatch]:
    # Only the warnings are reported: the table's other statistics do not describe the source's records.
    table_statistics, naming, informational_count = ReadStatistics(), ColumnNaming(table.layout), 0
    for batch in convert_table(table, table_statistics, {}, labels_time_zone=source.labels_time_zone):
        columns, is_rule = to_column_dict(batch), np.ones(batch.num_rows, bool)
        if table.layout is load_catalogue().alerts:
            is_rule = _label_alerts(columns, source.all_alerts)
            informational_count += int((~is_rule).sum())
        _check_rule_columns(table, naming, columns)
        if "start" in columns and "end" not in columns:
            columns["end"] = columns["start"]
        conditions = {
            name: columns.get(name, pa.nulls(batch.num_rows, data_type))
            for name, data_type in CONDITION_COLUMNS.items()
        }
        yield from_column_dict(conditions | {LABEL: columns[LABEL]}).filter(from_numpy(is_rule))
    statistics.warnings += table_statistics.warnings
    if informational_count:
        statistics.warnings.append(
            f"{table.name}: {informational_count} reputation and informational alerts are ignored, "
            "because allAlerts is false"
        )


def read_label_rules(
    storage: Storage,
    entries: list[FileEntry],
    source: SourceSpec,
    settings: ReaderSettings,
    statistics: ReadStatistics,
) -> LabelRules:
    """Read the rules in `entries`, the files of `source.labels_from`. Raise InputError if there are none.

    `statistics` receives only warnings.
    """
    batches, file_rule_counts = [], []
    for entry in entries:
        file_statistics = ReadStatistics()
        tables = _open_tables(storage, entry, settings, file_statistics)
        file_batches = [batch for table in tables for batch in _read_table_rules(table, source, statistics)]
        statistics.warnings += file_statistics.warnings
        batches += file_batches
        file_rule_counts.append((entry.url, sum(batch.num_rows for batch in file_batches)))
    if not any(rule_count for _, rule_count in file_rule_counts):
        raise InputError(
            f"{source.labels_from}: contains no row or alert that labels a flow "
            "(reputation and informational alerts need allAlerts)"
        )
    return LabelRules(pa.concat_batches(batches), file_rule_counts)
