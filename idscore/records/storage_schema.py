"""The columns of a dataset and their storage types."""

import pyarrow as pa

from idscore.records.arrow_conversion import is_string_type
from idscore.records.schema import IDENTIFIERS, LABEL, PAYLOADS, get_feature_names

ColumnTypes = dict[str, pa.DataType]
"""Arrow types by column name."""


def get_model_columns(columns: ColumnTypes) -> list[str]:
    """Return the names in `columns` that are model inputs: features, then payloads."""
    return get_feature_names(pa.schema(columns)) + [name for name in PAYLOADS if name in columns]


def _get_storage_type(field: pa.Field) -> pa.DataType:
    if field.name == LABEL or is_string_type(field.type):
        return pa.string()
    return field.type if field.name in IDENTIFIERS or field.name in PAYLOADS else pa.float32()


def get_storage_types(schema: pa.Schema) -> ColumnTypes:
    """Return the storage type of each column of `schema`, sorted by name. Numeric features are float32."""
    return {field.name: _get_storage_type(field) for field in sorted(schema, key=lambda field: field.name)}


def cast_to_storage_types(batch: pa.RecordBatch, columns: ColumnTypes) -> pa.RecordBatch:
    """Select `columns` from `batch` and cast them to their types, allowing loss of precision."""
    return batch.select(list(columns)).cast(pa.schema(columns), safe=False)
