import json
from datetime import UTC

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.records.schema import TIMESTAMP_TYPE
from idscore.writers.json_lines import serialize_json_lines

COLUMNS = {
    "double": (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    "single": (pa.float32(), st.floats(allow_nan=False, allow_infinity=False, width=32)),
    "integer": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "boolean": (pa.bool_(), st.booleans()),
    'a "text"': (pa.string(), st.text() | st.sampled_from(["tcp", "a\\b", '"'])),
    "category": (pa.dictionary(pa.int32(), pa.string()), st.text(max_size=2)),
    "time": (TIMESTAMP_TYPE, st.datetimes(timezones=st.just(UTC))),
}
ROWS = st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()})


@pytest.mark.parametrize("dropped_names", [[], ['a "text"']], ids=["escaped name", "simple names"])
@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(ROWS, max_size=4))
def test_rows_round_trip_with_their_values_and_types(dropped_names, rows):
    batch = pa.RecordBatch.from_pylist(
        rows, pa.schema({name: data_type for name, (data_type, _) in COLUMNS.items()})
    )
    batch = batch.drop_columns(dropped_names)
    expected = [row | {"time": row["time"] and row["time"].isoformat()} for row in batch.to_pylist()]
    actual = [json.loads(line) for line in serialize_json_lines(batch).splitlines()]
    assert repr(actual) == repr(expected)


def test_non_finite_floats_become_null():
    batch = pa.record_batch({"x": [float("nan"), float("inf")]})
    assert serialize_json_lines(batch) == b'{"x":null}\n' * 2


def test_non_ascii_characters_are_escaped():
    batch = pa.record_batch({"é": ["a\u2028😀"]})
    assert serialize_json_lines(batch) == rb'{"\u00e9":"a\u2028\ud83d\ude00"}' + b"\n"
