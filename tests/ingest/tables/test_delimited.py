import csv
import gzip
import io
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.errors import InputError
from idscore.ingest.tables import line_blocks
from idscore.records.read_statistics import ReadStatistics
from tests.ingest.reading import CUSTOM_CSV, read_column, read_records, read_rows

HEADER, *ROWS = CUSTOM_CSV.splitlines(keepends=True)

CSV_VARIANTS = {
    "crlf and a byte-order mark": "\ufeff" + CUSTOM_CSV.replace("\n", "\r\n"),
    "cr": CUSTOM_CSV.replace("\n", "\r"),
    "no last newline": CUSTOM_CSV.rstrip("\n"),
    "tabs": CUSTOM_CSV.replace(",", "\t"),
    "decimal commas": "sep=;\n" + re.sub(r";(\d)\.(\d+);", r";\1,\2;", CUSTOM_CSV.replace(",", ";")),
    "padded": CUSTOM_CSV.replace(",", " , "),
    "upper-case header": HEADER.upper() + "".join(ROWS),
    "header without spaces": CUSTOM_CSV.replace("Source IP", "SourceIP").replace("Dst Port", "DstPort"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CUSTOM_CSV.splitlines()),
    "title": "Export of 5 January,,,,,,,\n\n" + CUSTOM_CSV,
    "empty rows": HEADER + ROWS[0] + "\n,,,,,,,\n" + "".join(ROWS[1:]) + "\n\n",
    "repeated header": HEADER + ROWS[0] + "\ufeff" + HEADER + "".join(ROWS[1:]),
    "totals": CUSTOM_CSV + "Total,,,,,13570,1.875,\n",
    "trailing delimiter": CUSTOM_CSV.replace("\n", ",\n"),
    "pandas index": "," + HEADER + "".join(f"{index},{row}" for index, row in enumerate(ROWS)),
    "american dates": re.sub(r"2024-01-(\d\d)", r"1/\1/2024", CUSTOM_CSV),
    "european dates": re.sub(r"2024-01-(\d\d)", r"\1.01.2024", CUSTOM_CSV),
    "hex port": CUSTOM_CSV.replace(",80,", ",0x50,"),
    "gzip in two members": gzip.compress(CUSTOM_CSV[:90].encode()) + gzip.compress(CUSTOM_CSV[90:].encode()),
    "zstd": pa.compress(CUSTOM_CSV.encode(), "zstd", asbytes=True),
}


def test_csv_is_read_with_normalized_names_and_labels():
    first, second, third = read_rows(CUSTOM_CSV)
    assert first.pop("start").isoformat() == "2024-01-05T10:00:01+00:00"
    assert first == {
        "src_ip": "10.0.0.1",
        "dst_ip": "10.0.0.2",
        "dst_port": 80,
        "service": "web",
        "bytes": 12000,
        "ratio": 0.5,
        "label": "benign",
    }
    assert (second["label"], third["label"]) == ("Port Scan", None)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_yield_the_same_records(variant):
    assert read_rows(CSV_VARIANTS[variant]) == read_rows(CUSTOM_CSV)


@pytest.mark.parametrize("cell", ["Infinity", "-inf", "NaN", "1e999", "", "-", "?", "#DIV/0!"])
def test_non_finite_or_missing_number_becomes_null(cell):
    assert read_column("ratio", CUSTOM_CSV.replace("1.25", cell)) == [0.5, None, 0.125]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "file0: the file is empty"),
        (b"\x7fELF\0\0\0" * 9, "file0: unrecognized file format"),
        ("Read me first.\nThese are notes.\n", "file0: unrecognized file format"),
        (CUSTOM_CSV.encode("utf-16"), "UTF-16"),
        (gzip.compress(CUSTOM_CSV.encode())[:-20], "file0: cannot be read to its end"),
        ("1,2,3\n4,5,6\n", "line 1: there is no header"),
        (HEADER + "\n" + ROWS[0] + "a,b\n" + ROWS[1], "line 4: has 2 cells, but the table has 8"),
        (
            CUSTOM_CSV + ROWS[0] * 20 + ROWS[0].replace("12000", "many"),
            "line 25, column 'Bytes': its text is not a",
        ),
        (CUSTOM_CSV.replace("12000", '"12,000"'), "line 2, column 'Bytes': '12,000' is ambiguous"),
        (CUSTOM_CSV.replace("BENIGN", '"BENIGN'), "line 2: a quote is never closed"),
        ("id,label\n1,a\n", "no feature column found"),
    ],
)
def test_invalid_input_error_names_location_and_cause(content, message):
    with pytest.raises(InputError, match=message):
        read_records(content)


def test_non_row_lines_are_counted_as_skipped():
    statistics = ReadStatistics()
    rows = read_rows("A title\n" + CUSTOM_CSV + "\n" + HEADER + ROWS[0] + ROWS[1][:25], statistics=statistics)
    assert len(rows) == 4
    assert sorted(statistics.skipped.values()) == [1, 3]
    assert statistics.warnings == ["file0: the last row is truncated"]


def test_header_without_rows_adds_a_warning():
    statistics = ReadStatistics()
    assert read_records(HEADER, statistics=statistics) is None
    assert statistics.warnings == ["file0: contains no records"]


def test_line_over_the_size_limit_raises_input_error(monkeypatch):
    monkeypatch.setattr(line_blocks, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="has a line longer"):
        read_records("a," * 100)


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab,;" \né', max_size=6)),
        max_size=12,
    ),
    st.sampled_from(",;\t"),
    st.integers(30, 200),
)
def test_csv_round_trip_is_independent_of_block_size(cells, delimiter, block_bytes):
    expected_rows = [(1.5, "x")] * 50 + [(size, f"x{note}x") for size, note in cells]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("size", "note"), *expected_rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_blocks, "BLOCK_BYTES", block_bytes)
        assert [(row["size"], row["note"]) for row in read_rows(file.getvalue())] == expected_rows


@given(st.integers(0, len(CUSTOM_CSV)), st.binary(max_size=4), st.integers(0, 40))
def test_corrupted_csv_yields_records_or_input_error(offset, inserted_bytes, deleted_count):
    try:
        table = read_records(
            CUSTOM_CSV.encode()[:offset] + inserted_bytes + CUSTOM_CSV.encode()[offset + deleted_count :]
        )
    except InputError as error:
        assert str(error).startswith("file0")
    else:
        assert table is None or table.num_rows <= 5


@pytest.mark.parametrize("cell", ["{} kB", "{}ms", "{}.5 M", "{}%", "${}", "{} bytes", "{}B", "{} Mbit/s"])
@pytest.mark.parametrize("row_count", [3, 150])
def test_numbers_with_units_are_rejected_unless_declared_categorical(cell, row_count):
    table = "size,label\n" + "".join(f"{cell.format(value)},benign\n" for value in range(row_count))
    with pytest.raises(InputError, match=r"line 2, column 'size': .* has a unit"):
        read_records(table)
    assert read_column("size", table, categories=["size"])[1] == cell.format(1)


@pytest.mark.parametrize("cell", ["4G", "1b", "404 Not Found"])
def test_category_may_start_with_a_digit(cell):
    assert read_column("kind", f"kind,label\n{cell},benign\n") == [cell]
