import pyarrow as pa
import pytest

from idscore.records.schema import ColumnRole, Records, RecordSchema, RecordType

SCHEMA = RecordSchema.from_features(RecordType.FLOW, ["size"])


def test_column_without_a_role_is_rejected():
    with pytest.raises(ValueError, match="server_name"):
        Records(SCHEMA, pa.record_batch({"size": [1], "server_name": ["example.net"]}))


def test_drop_metadata_removes_only_metadata_columns():
    records = Records(SCHEMA, pa.record_batch({"src_ip": ["10.0.0.1"], "size": [1], "src_payload": [b"a"]}))
    records = records.add_columns({"server_name": pa.array(["example.net"])}, ColumnRole.METADATA)
    records = records.add_columns({"ratio": pa.array([0.5])}, ColumnRole.FEATURE)
    assert "server_name" in records.batch.schema.names
    assert records.drop_metadata().schema.names == ["src_ip", "size", "src_payload", "ratio"]
