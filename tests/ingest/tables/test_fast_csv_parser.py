from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.errors import InputError
from idscore.ingest.tables import delimited, line_blocks
from idscore.ingest.tables.dialect import Dialect
from idscore.ingest.tables.fast_csv_parser import count_byte, parse_simple_block
from idscore.records.read_statistics import ReadStatistics
from tests.ingest.reading import read_rows

HEADER = ["duration", "state", "dst_port", "src_bytes", "row_id", "label"]
DECIMALS = st.from_regex(r"-?[0-9]{0,20}\.?[0-9]{1,20}", fullmatch=True)
EDGE_CASE_NUMBERS = [
    "",
    "-",
    "?",
    " 7 ",
    " - ",
    " ",
    "1.",
    "-0",
    "1e-3",
    "+2",
    "Infinity",
    "NaN",
    "0x1f",
    "T",
    "9007199254740993",
]
NUMBERS = st.one_of(
    st.integers(0, 70_000).map(str), DECIMALS, st.floats().map(repr), st.sampled_from(EDGE_CASE_NUMBERS)
)
STRINGS = st.sampled_from(["tcp", "", "-", " a b ", "-x", "é", "1", "#a", "(empty)", 'a"b"'])
MALFORMED_CELLS = st.sampled_from(
    ["many", "*", ".", "--1", "1 2", "1.2.3", "1,5", '"1""2"', '"a\nb"', '"1"2', "a\rb"]
)


@st.composite
def draw_table(draw):
    delimiter, line_ending = draw(st.sampled_from(",;\t")), draw(st.sampled_from(["\n", "\r\n"]))
    decimal_separator = draw(st.sampled_from(".,"))
    number_cells = NUMBERS.map(lambda cell: cell.replace(".", decimal_separator))
    rows = st.tuples(number_cells, STRINGS, number_cells, number_cells, STRINGS, STRINGS).map(list)
    table = [[f"0{decimal_separator}5", "tcp", "80", "1", "a", "benign"], *draw(st.lists(rows, max_size=6))]
    for row in table:
        quote_all = draw(st.booleans())
        row[:] = [
            f'"{cell}"' if (quote_all or delimiter in cell) and '"' not in cell else cell for cell in row
        ]
    if draw(st.integers(0, 3)) == 0:
        draw(st.sampled_from(table))[draw(st.integers(0, 5))] = draw(MALFORMED_CELLS)
    lines = [delimiter.join(row) for row in [HEADER, *table]]
    for extra_line in draw(
        st.lists(st.sampled_from(["", " ", delimiter * 5, "# note", lines[0], f"1{delimiter}2"]), max_size=2)
    ):
        lines.insert(draw(st.integers(2, len(lines))), extra_line)
    return line_ending.join(lines) + draw(st.sampled_from(["", line_ending]))


def read_result(table):
    """Return the records and read statistics of `table`, or its error message."""
    statistics = ReadStatistics()
    try:
        return repr(read_rows(table, statistics=statistics)), statistics
    except InputError as error:
        return str(error)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(draw_table(), st.sampled_from([100, line_blocks.BLOCK_BYTES]))
def test_fast_parser_matches_arrow_in_records_statistics_and_errors(table, block_bytes):
    with mock.patch.object(line_blocks, "BLOCK_BYTES", block_bytes):
        fast_result = read_result(table)
        with mock.patch.object(delimited, "parse_simple_block", return_value=None):
            assert fast_result == read_result(table)


def parse_block(block, comment_prefix=""):
    return parse_simple_block(
        block, {2: True, 0: False, 1: True}, Dialect(list("abc"), None, 0, ",", '"', comment_prefix), False
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(DECIMALS, min_size=1))
def test_decimal_rounding_matches_python_float(decimals):
    parsed_block = parse_block("".join(f"a,1,{decimal}\n" for decimal in decimals).encode())
    assert parsed_block.columns[0].to_pylist() == list(map(float, decimals))


def test_comments_quotes_and_non_decimal_cells_use_the_fast_parser():
    parsed_block = parse_block(b'a,1,0x10\r\n\n"b,c","2",T\n %d,3,4\n#close\n-,-3.5,1e3', comment_prefix="%")
    assert [column.to_pylist() for column in parsed_block.columns] == [
        [16, 1, 1000],
        ["a", "b,c", None],
        [1, 2, -3.5],
    ]
    assert parsed_block.is_row.tolist() == [True, False, True, False, False, True]
    assert parsed_block.unparsed_lines == b"\n %d,3,4\n#close\n"


@pytest.mark.parametrize(
    "block", [b'"a""b",1,2\n', b'"a\nb",1,2\n', b"a,1,2\ra,1,2\r", b"a,1,many\n", b"\n" * 9]
)
def test_unsupported_block_returns_none(block):
    assert parse_block(block) is None


@pytest.mark.parametrize("size", [0, 1, 191, 192, 193, 1000])
def test_count_byte_is_correct_at_chunk_boundaries(size):
    assert count_byte(b"\n" * size + b"a\n", b"\n") == size + 1
