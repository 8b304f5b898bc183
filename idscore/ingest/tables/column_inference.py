"""Infers the type of each table column from the layout, else from its name, else from a sample of rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa

from idscore.ingest.tables.layouts import ColumnNaming, normalize_name
from idscore.ingest.tables.raw_table import RawTable
from idscore.ingest.tables.timestamp_parser import DATE_PATTERN
from idscore.ingest.tables.value_parsers import (
    ADDRESS_PATTERN,
    DECIMAL_PATTERN,
    MISSING_NUMBER_PATTERN,
    NUMBER_WITH_UNIT_PATTERN,
    match_pattern,
    match_string,
    parse_categories,
)
from idscore.records.arrow_conversion import map_distinct_values, to_boolean_mask, to_float64
from idscore.records.labels import is_benign_class_name, merge_labels, normalize_label
from idscore.records.schema import BENIGN, PAYLOADS


class ColumnType(StrEnum):
    """How a table column is parsed. Service checkpoints store these values, so they must not change."""

    NUMBER = "number"
    CATEGORY = "category"
    LABEL = "label"
    EXCLUDED = "withheld"
    ADDRESS = "address"
    PORT = "port"
    PROTOCOL = "protocol"
    TIMESTAMP = "time"
    PAYLOAD = "payload"
    DATE_PART = "date part"
    FILTER = "filter"


_STANDARD_COLUMN_TYPES = {
    **dict.fromkeys(("src_ip", "dst_ip"), ColumnType.ADDRESS),
    **dict.fromkeys(("src_port", "dst_port"), ColumnType.PORT),
    **dict.fromkeys(("start", "end"), ColumnType.TIMESTAMP),
    **dict.fromkeys(("duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes"), ColumnType.NUMBER),
    "protocol": ColumnType.PROTOCOL,
}
_CANDIDATE_LABEL_NAMES = ("category", "subcategory", "type")
_NUMERIC_PATTERN = r"(?i)^([-+]?[\d.,' \pZ]*\d(e[-+]?\d+)?|0x[0-9a-f]+|true|false)$"
_EPOCH_PATTERN = r"^[12]\d{9}(\d{3})*([.,]\d*)?$"
_MIN_IDENTIFIER_ROWS = 100
"""The sample size from which unique or consecutive values mark a column as an identifier."""


@dataclass(frozen=True)
class ColumnPlan:
    """The source, output name and type of one table column."""

    index: int
    header_name: str
    name: str
    """The normalized name, after the layout's `rename`."""
    type: ColumnType


def _is_row_counter(cells: pa.Array) -> bool:
    is_integer = len(cells) >= _MIN_IDENTIFIER_ROWS and match_pattern(cells, r"^\d{1,15}$").all()
    return bool(is_integer and (np.diff(to_float64(cells.cast(pa.float64()))) == 1).all())


def _is_numeric_feature(sample: pa.Array) -> bool:
    """Return True if `sample` casts to numbers that are neither epoch times nor a row counter.

    This is a fast path for most columns, which avoids about a dozen regular expression matches.
    """
    try:
        values = to_float64(sample.cast(pa.float64()))
    except pa.ArrowInvalid:
        return False
    values = values[np.isfinite(values)]
    is_counter = len(values) >= _MIN_IDENTIFIER_ROWS and (np.diff(values) == 1).all()
    return bool((values < 1e9).any() and not is_counter)


def _infer_type_from_sample(name: str, sample: pa.Array, has_layout: bool) -> ColumnType | None:
    """Infer the type of the column `name` from its first rows. Return None if all of them are missing."""
    if sample.type != pa.string():
        return ColumnType.EXCLUDED
    if _is_numeric_feature(sample):
        return ColumnType.NUMBER
    cells = parse_categories(sample).drop_null()
    counts = np.bincount(to_float64(cells.indices).astype(int), minlength=len(cells.dictionary))
    counts[match_pattern(cells.dictionary, MISSING_NUMBER_PATTERN)] = 0
    if not counts.any():
        return None

    def get_match_fraction(pattern: str) -> float:
        return float(counts[match_pattern(cells.dictionary, pattern)].sum() / counts.sum())

    if max(get_match_fraction(ADDRESS_PATTERN), get_match_fraction(DATE_PATTERN)) > 0.5:
        return ColumnType.EXCLUDED
    # Numbers with units count as numeric, so that they raise an error instead of becoming categories.
    numeric_fraction = get_match_fraction(f"{_NUMERIC_PATTERN}|{NUMBER_WITH_UNIT_PATTERN}")
    if has_layout and (numeric_fraction or get_match_fraction("^[TF]$") == 1):
        return ColumnType.NUMBER
    if numeric_fraction < 0.9:
        is_unique = len(cells.dictionary) == len(cells) >= _MIN_IDENTIFIER_ROWS
        return ColumnType.EXCLUDED if is_unique else ColumnType.CATEGORY
    is_epoch = (
        re.search("time|date|seen|epoch|start|end|ts$", name) and get_match_fraction(_EPOCH_PATTERN) == 1
    )
    return ColumnType.EXCLUDED if is_epoch or _is_row_counter(cells.cast(pa.string())) else ColumnType.NUMBER


def _is_class_column(sample: pa.Array, label_samples: list[pa.Array]) -> bool:
    """Return True if `sample` has no attack class in the rows that `label_samples` marks as benign.

    If there is no label column, return True if `sample` contains a benign class name.
    """
    if sample.type != pa.string() or match_pattern(sample, DECIMAL_PATTERN).any():
        return False
    if not label_samples:
        return any(map(is_benign_class_name, sample.drop_null().unique().to_pylist()))
    is_benign = to_boolean_mask(match_string(merge_labels(label_samples, len(sample)), BENIGN))
    is_attack = map_distinct_values(sample, lambda value: normalize_label(value) not in (None, BENIGN)) == 1
    return not is_attack[is_benign].any()


def plan_columns(
    table: RawTable, inferred_types: dict[str, str], categories: Collection[str]
) -> list[ColumnPlan]:
    """Return a plan for each column of `table`: addresses first, and label columns last by priority.

    `inferred_types` maps column names to ColumnType values. It is updated in place, so that a column has
    the same type in every file of a stream. `categories` names the columns declared as categorical.
    """
    naming, layout = ColumnNaming(table.layout), table.layout
    names = [naming(header_name) for header_name in table.header]
    category_names = naming.categories | set(map(normalize_name, categories))
    filter_names = set(map(naming, layout.where)) if layout else set()
    numeric_keys = [key for key, key_type in layout.keys.items() if key_type != "text"] if layout else []
    layout_names = set(map(naming, [*layout.header, *numeric_keys])) if layout else set()
    label_samples = [
        sample for name, sample in zip(names, table.sample, strict=True) if name in naming.labels
    ]

    def infer_type(name: str, sample: pa.Array) -> ColumnType:
        if name in filter_names:
            return ColumnType.FILTER
        if layout and name in (naming(pattern) for pattern in layout.withhold if "*" not in pattern):
            return ColumnType.EXCLUDED
        if name in PAYLOADS:
            return ColumnType.PAYLOAD if sample.type == pa.binary() else ColumnType.EXCLUDED
        if name in _STANDARD_COLUMN_TYPES and sample.type == pa.string():
            return _STANDARD_COLUMN_TYPES[name]
        if name in ("date", "time") and "start" not in names:
            return ColumnType.DATE_PART
        if name in naming.labels:
            return ColumnType.LABEL
        if naming.is_excluded(name):
            return ColumnType.EXCLUDED
        if name in category_names:
            return ColumnType.CATEGORY
        is_label_candidate = name not in inferred_types and name in _CANDIDATE_LABEL_NAMES
        if is_label_candidate and _is_class_column(sample, label_samples):
            inferred_types[name] = ColumnType.LABEL
        if name in layout_names:
            return ColumnType.NUMBER
        if name not in inferred_types:
            inferred_types[name] = _infer_type_from_sample(name, sample, bool(layout)) or ColumnType.NUMBER
        return ColumnType(inferred_types[name])

    columns, seen_names = [], set()
    for index, (header_name, name) in enumerate(zip(table.header, names, strict=True)):
        column_type = infer_type(name, table.sample[index])
        if name in seen_names and column_type not in (ColumnType.LABEL, ColumnType.EXCLUDED):
            header_name, column_type = f"second {header_name}", ColumnType.EXCLUDED
        seen_names.add(name)
        columns.append(ColumnPlan(index, header_name.strip(), name, column_type))
    label_priority = [
        *(map(naming, layout.labels) if layout else []),
        *_CANDIDATE_LABEL_NAMES,
        *naming.labels,
    ]

    def get_sort_key(column: ColumnPlan) -> tuple[int, bool]:
        label_rank = label_priority.index(column.name) if column.type == ColumnType.LABEL else -1
        return label_rank, column.type != ColumnType.ADDRESS

    return sorted(columns, key=get_sort_key)
