import numpy as np
import pyarrow as pa
import pytest

from idscore.errors import UnavailableError
from idscore.feedback.case_store import CaseWriter, read_case_file
from idscore.storage.router import Storage

BATCH = pa.record_batch({"src_ip": ["192.0.2.1", "192.0.2.2"], "src_payload": [b"\xff", b"GET"]})


def read_records_files(directory):
    return [read_case_file(Storage(), str(path)).to_pylist() for path in directory.rglob("records-*")]


def test_flush_of_empty_buffer_writes_no_file(tmp_path):
    writer = CaseWriter(Storage(), str(tmp_path))
    writer.add(BATCH, np.zeros(0, int), [])
    writer.close([])
    writer.flush()
    assert not list(tmp_path.iterdir())


def test_repeated_flush_of_same_records_writes_one_file(tmp_path):
    writer = CaseWriter(Storage(), str(tmp_path))
    for _ in range(2):
        writer.add(BATCH, np.array([1]), ["a"])
        writer.flush()
    expected_record = {"src_ip": "192.0.2.2", "src_payload": b"GET", "incident_id": "a"}
    assert read_records_files(tmp_path) == [[expected_record]]


def test_full_buffer_flushes_automatically_and_is_retained_on_write_error(tmp_path):
    (tmp_path / "cases").touch()
    writer = CaseWriter(Storage(), f"{tmp_path}/cases", max_buffered_bytes=1)
    with pytest.raises(UnavailableError):
        writer.add(BATCH, np.array([0, 1]), ["a", "b"])
    (tmp_path / "cases").unlink()
    writer.flush()
    assert [len(records) for records in read_records_files(tmp_path)] == [2]
