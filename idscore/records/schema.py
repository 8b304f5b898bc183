"""Record types, column roles, and the column names that are reserved for a role."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

import pyarrow as pa

from idscore.records.arrow_conversion import from_column_dict, to_column_dict

BENIGN = "benign"

LABEL = "label"
"""A string column: BENIGN, an attack's family, or null for an unlabelled record."""

TIMESTAMP_TYPE = pa.timestamp("us", "UTC")

SOURCE_LINE = "source_line"
"""The line number of a log record in its file, from 1."""

IDENTIFIERS = {
    "src_ip": pa.string(),
    "src_port": pa.int32(),
    "dst_ip": pa.string(),
    "start": TIMESTAMP_TYPE,
    "end": TIMESTAMP_TYPE,
    "community_id": pa.string(),
    "source_file": pa.dictionary(pa.int32(), pa.string()),
    SOURCE_LINE: pa.int64(),
}
"""The types of the identifier columns. A decoder supplies those that its input has."""

TOKENS = "tokens"
"""Host data: a little-endian uint32 for each system call, or for each token of a log line."""

FLOW_PAYLOADS = ("src_payload", "dst_payload")
PAYLOADS = (*FLOW_PAYLOADS, TOKENS)


class RecordType(Enum):
    """The type of record that each row of a batch represents."""

    FLOW = auto()
    """A flow from the meter, or a row of a flow table."""
    LOG_LINE = auto()
    TRACE = auto()


class ColumnRole(Enum):
    """The permitted use of a column. Only features and payloads reach models."""

    IDENTIFIER = auto()
    """Identifies a record in alerts, cases and datasets."""
    FEATURE = auto()
    """A finite number or a category string. It may be null."""
    METADATA = auto()
    """Available to enrichers and detectors, and never stored in a dataset."""
    PAYLOAD = auto()
    """Binary data, which models receive as n-grams."""
    LABEL = auto()


_RESERVED_ROLES = {
    **dict.fromkeys(IDENTIFIERS, ColumnRole.IDENTIFIER),
    **dict.fromkeys(PAYLOADS, ColumnRole.PAYLOAD),
    LABEL: ColumnRole.LABEL,
}


def get_feature_names(schema: pa.Schema) -> list[str]:
    """Return the features of a schema that has no metadata columns, such as a dataset's."""
    return [name for name in schema.names if name not in _RESERVED_ROLES]


@dataclass(frozen=True)
class RecordSchema:
    """A record type, and the role of each column that its batches may have."""

    record_type: RecordType
    roles: Mapping[str, ColumnRole]

    @classmethod
    def from_features(cls, record_type: RecordType, feature_names: Iterable[str]) -> Self:
        """Return a schema with these features, and the reserved identifier, payload and label columns."""
        return cls(record_type, dict.fromkeys(feature_names, ColumnRole.FEATURE) | _RESERVED_ROLES)


@dataclass(frozen=True)
class Records:
    """A batch of records with its schema. Every column must have a role."""

    schema: RecordSchema
    batch: pa.RecordBatch

    def __post_init__(self) -> None:
        if undeclared := [name for name in self.batch.schema.names if name not in self.schema.roles]:
            raise ValueError(f"columns {undeclared} have no role in the {self.schema.record_type} schema")

    def add_columns(self, columns: Mapping[str, pa.Array], role: ColumnRole) -> Records:
        """Return these records with `columns` appended. A column of the same name is replaced in place."""
        schema = RecordSchema(self.schema.record_type, {**self.schema.roles, **dict.fromkeys(columns, role)})
        return Records(schema, from_column_dict({**to_column_dict(self.batch), **columns}))

    def drop_metadata(self) -> pa.RecordBatch:
        """Return the batch without its metadata columns, as models, datasets and cases receive it."""
        roles = self.schema.roles
        metadata = [name for name in self.batch.schema.names if roles[name] is ColumnRole.METADATA]
        return self.batch.drop_columns(metadata) if metadata else self.batch
