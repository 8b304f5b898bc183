import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.api.sources import ReaderSettings, SourceSpec, TableLayout
from idscore.errors import InputError
from idscore.ingest.sources.listing import resolve_inputs
from idscore.ingest.tables import line_blocks
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import TOKENS
from idscore.storage.router import Storage
from tests.ingest.reading import CUSTOM_CSV, read_column, read_records, read_rows

TRACE = "6 6 63 6 42 120 6 340 "
SYSLOG_PREFIX = "Jan  5 10:00:01 gate "
ACCESS_LOG_LINE = '192.0.2.1 - frank [10/Oct/2023:13:55:36 -0700] "GET /a HTTP/1.1" 404 2326 "-" "curl"'


def compute_fnv1a(token):
    value = 0x811C9DC5
    for byte in token.encode():
        value = (value ^ byte) * 0x01000193 % 2**32
    return value


def read_tokens(file):
    return [np.frombuffer(value, "<u4").tolist() for value in read_column(TOKENS, file)]


@pytest.mark.parametrize("trace", [TRACE, TRACE.strip(), TRACE + "\r\n\r\n", "\ufeff" + TRACE])
def test_trace_is_one_record_of_call_numbers(trace):
    calls = np.array([6, 6, 63, 6, 42, 120, 6, 340], "<u4").tobytes()
    assert read_rows(trace) == [{TOKENS: calls, "call_count": 8, "distinct_calls": 5 / 8, "label": None}]


def test_traces_are_labelled_by_directory_and_batched(tmp_path):
    directories = [
        "Attack_Data_Master/Hydra_FTP_10",
        "Other",
        "Training_Data_Master",
        "Validation_Data_Master",
    ]
    for directory in directories:
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "1.txt").write_text(TRACE)
    entries = resolve_inputs(Storage(), [str(tmp_path)])
    (batch,) = read_batches(Storage(), entries, ReaderSettings(), ReadStatistics())
    assert batch["label"].to_pylist() == ["Hydra_FTP", None, "benign", "benign"]
    assert batch["source_file"].to_pylist() == [entry.url for entry in entries]
    (batch,) = read_batches(
        Storage(), entries, ReaderSettings(), ReadStatistics(), SourceSpec(url="x", label="mine")
    )
    assert set(batch["label"].to_pylist()) == {"mine"}


def test_traces_before_an_invalid_file_are_yielded(tmp_path):
    for name, content in {"1": TRACE, "2": TRACE, "3": "Notes."}.items():
        (tmp_path / name).write_text(content)
    batches = read_batches(
        Storage(), resolve_inputs(Storage(), [str(tmp_path)]), ReaderSettings(), ReadStatistics()
    )
    assert len(next(batches)) == 2
    with pytest.raises(InputError, match="3: unrecognized file format"):
        next(batches)


@pytest.mark.parametrize(
    "line_prefix",
    [
        SYSLOG_PREFIX,
        "<13>" + SYSLOG_PREFIX,
        "2024-01-05T10:00:01.123456+01:00 db.example ",
        "<34>1 2024-01-05T10:00:01Z a ",
    ],
)
def test_log_tokens_exclude_timestamp_and_host(line_prefix):
    expected_tokens = "sshd [ 0 ] : failed for root from 0 port 0"
    assert read_tokens(line_prefix + "sshd[71]: Failed for root from 10.0.0.9 port 5022\n") == [
        list(map(compute_fnv1a, expected_tokens.split()))
    ]


@pytest.mark.parametrize(
    "identifier",
    [
        *("10.1.2.3", "2001:db8::ff", "fe80::a:b", "::1", "::ffff:10.0.0.1", "aa:bb:cc:dd:ee:ff", "10:11:12"),
        *("0xdeadbeef", "deadbeefcafe", "abcdefab-cdef-4abc-abcd-abcdefabcdef", "SHA256:ab/cd+EF", "user17"),
        *("root@example.org", "mail.example.org", "rhost=laptop", "Mon Jan 5", "3.14"),
    ],
)
def test_identifiers_are_masked(identifier):
    assert read_rows(f"{SYSLOG_PREFIX}app: saw {identifier} here") == read_rows(
        f"{SYSLOG_PREFIX}app: saw 7 here"
    )


def test_access_log_retains_status_and_decodes_url_escapes():
    equivalent_line = ACCESS_LOG_LINE.replace(
        "192.0.2.1 - frank", "site.example:443 2001:db8::1 - -"
    ).replace("Oct", "May")
    assert read_rows(ACCESS_LOG_LINE) == read_rows(equivalent_line)
    assert read_column("http_status", f"{ACCESS_LOG_LINE}\n{SYSLOG_PREFIX}app: up") == [404, 0]
    assert read_tokens(ACCESS_LOG_LINE.replace("/a", "/a%27%20UNION%20select")) == read_tokens(
        ACCESS_LOG_LINE.replace("/a", "/a' union select")
    )


@pytest.mark.parametrize(
    "line",
    [
        "[Wed Oct 11 14:32:52.123456 2023] [core:error] [pid 35708] File does not exist",
        "2023/10/11 14:32:52 [error] 7#7: *1 open() failed",
    ],
)
def test_error_log_timestamp_is_removed(line):
    assert read_tokens(line)[0][0] == compute_fnv1a("[")


def test_empty_and_unrecognized_lines_are_counted():
    statistics = ReadStatistics()
    assert len(read_rows(f"{ACCESS_LOG_LINE}\r\n" * 9 + "\r\n  at main\r\n", statistics=statistics)) == 10
    assert statistics.skipped == {"empty lines": 1}
    assert "1 lines match no known log format" in statistics.warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        "Jan and I met at 10:00:01 today\nand we talked\n",
        f"{SYSLOG_PREFIX}app: a quoted line\nwhich these notes\ngo on to explain\n",
        CUSTOM_CSV.partition("\n")[2],
        CUSTOM_CSV.partition("\n")[2].replace(",", " "),
        "2024-01-05T10:00:01Z 10.0.0.1 10.0.0.2 80 tcp\n" * 5,
        f"{TRACE}\n{TRACE}\n",
        "1 2 3\n",
        "1\n2\n3\n4\n5\n6\n7\n8\n9\n",
    ],
)
def test_prose_and_corrupt_tables_are_not_host_data(content):
    with pytest.raises(InputError, match="file0"):
        read_records(content)


def test_custom_layout_takes_precedence_over_trace_detection():
    assert read_column("h", TRACE, layouts=[TableLayout(name="counts", header=list("abcdefgh"))]) == [340]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"))), st.integers(20, 300))
def test_log_records_are_independent_of_block_size(messages, block_bytes):
    log = "".join(f"{SYSLOG_PREFIX}app: {message}\n" for message in ["up", *messages])
    expected = read_records(log)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_blocks, "BLOCK_BYTES", block_bytes)
        assert read_records(log) == expected
    assert len(expected) == len(messages) + 1
    assert expected[TOKENS].type == pa.binary()
    assert [len(value) / 4 for value in expected[TOKENS].to_pylist()] == expected["word_count"].to_pylist()
