from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.ingest.tables.raw_table import CellError
from idscore.ingest.tables.timestamp_parser import TimestampParser
from idscore.records.read_statistics import ReadStatistics
from tests.ingest.reading import read_records


def parse_timestamps(*cells, time_zone="UTC", day_first=None):
    parser = TimestampParser(time_zone, day_first, has_decimal_comma=False, reject_serial_dates=True)
    return parser(pa.array(cells)).to_pylist()


@given(
    st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%Y/%m/%d %H:%M:%S", "%d/%m/%y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S", "%B %d, %Y %H:%M:%S"]),
)
def test_formatted_dates_round_trip(timestamp, date_format):
    assert parse_timestamps(timestamp.strftime(date_format), day_first=True) == [
        timestamp.replace(microsecond=0, tzinfo=UTC)
    ]


def test_mixed_units_and_time_zones_parse_to_the_same_time():
    cells = ["1700000000", "1700000000000", "2023-11-14T23:13:20+0100", "2023-11-14 17:13:20"]
    assert {time.timestamp() for time in parse_timestamps(*cells, time_zone="-05:00")} == {1700000000}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("01/02/2024", "ambiguous day/month order"),
        ("2023-02-30", "not a date"),
        ("45296.5", "day number"),
        ("noon", "not a date"),
    ],
)
def test_ambiguous_or_invalid_date_raises_cell_error(cell, message):
    with pytest.raises(CellError, match=message):
        parse_timestamps(cell)


def test_unparsable_timestamp_column_without_layout_is_excluded():
    statistics = ReadStatistics()
    assert read_records("timestamp,size\n01/02/2024,1\n", statistics=statistics).column_names == [
        "size",
        "label",
    ]
    assert "ambiguous day/month order" in statistics.warnings[0]
