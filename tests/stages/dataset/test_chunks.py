"""Chunked, parallel reading of a stream must equal sequential reading, for any division into files."""

import gzip
from itertools import pairwise
from operator import itemgetter
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.api.dataset import DatasetSpec
from idscore.artifacts.repository import ArtifactRepository
from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.records.storage_schema import cast_to_storage_types, get_storage_types
from idscore.stages.dataset import chunks, file_compaction
from idscore.stages.dataset.sources import list_streams
from idscore.storage.router import Storage
from idscore.synthetic.attacks import add_port_scan
from idscore.synthetic.benign_traffic import add_benign_traffic
from idscore.synthetic.pcap_builder import CaptureBuilder

SCANNER_ADDRESS = "203.0.113.250"


@pytest.fixture(scope="module")
def packets():
    capture = CaptureBuilder("chunks", 1_736_154_000, 400)
    add_benign_traffic(capture, 80)
    add_port_scan(capture, SCANNER_ADDRESS, 30)
    return sorted(capture.packets, key=itemgetter(0))


def write_capture_files(directory, packets, split_indices, rng):
    """Write `packets`, split at `split_indices`, to randomly named captures, and return a spec for them.

    Some files are compressed, and some end with a truncated record.
    """
    (directory / "in").mkdir()
    for start, stop in pairwise([0, *sorted(split_indices), len(packets)]):
        capture = CaptureBuilder("", 0, 0)
        capture.packets = packets[start:stop]
        data = capture.to_pcap() + bytes(5) * (rng.random() < 0.2)
        name = f"in/{rng.randrange(100)}-{start}"
        (directory / name).write_bytes(gzip.compress(data, 1) if rng.random() < 0.5 else data)
    (directory / "labels.csv").write_text(f"src_ip,label\n{SCANNER_ADDRESS},scan\n")
    source = {"url": f"{directory}/in", "label": "benign", "labelsFrom": f"{directory}/labels.csv"}
    return DatasetSpec(storage={"url": f"{directory}/store"}, sources=[source])


def read_chunks(spec, worker_count):
    repository = ArtifactRepository(Storage(), spec.storage.url)
    attempt = repository.start_attempt("datasets", {}, [])
    return chunks.read_sources(attempt, spec, list_streams(spec, repository), LocalEngine(worker_count))


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    split_indices=st.sets(st.integers(1, 1500), max_size=12),
    rng=st.randoms(use_true_random=False),
    chunk_bytes=st.integers(1, 200_000),
    pack_bytes=st.integers(1000, 200_000),
    worker_count=st.integers(1, 3),
)
def test_chunked_read_matches_sequential_rows_and_statistics(
    packets, tmp_path_factory, split_indices, rng, chunk_bytes, pack_bytes, worker_count
):
    spec = write_capture_files(tmp_path_factory.mktemp("stream"), packets, split_indices, rng)
    source, expected_statistics = spec.sources[0], ReadStatistics()
    batches = read_batches(
        Storage(), resolve_inputs(Storage(), [source.url]), spec, expected_statistics, source
    )
    expected_rows = pa.Table.from_batches(
        cast_to_storage_types(batch, get_storage_types(batch.schema)) for batch in batches
    )
    with (
        patch.object(chunks, "CHUNK_BYTES", chunk_bytes),
        patch.multiple(file_compaction, FILES_PER_TASK=2, PACK_BYTES=pack_bytes),
    ):
        record_chunks, statistics = read_chunks(spec, worker_count)
    rows = pa.Table.from_batches(batch for chunk in record_chunks for batch in chunk.read(Storage()))
    assert rows == expected_rows and statistics == expected_statistics
    assert set(expected_rows["label"].to_pylist()) == {"benign", "scan"}


def test_truncated_file_among_packed_files_is_named_in_error(packets, tmp_path, monkeypatch):
    monkeypatch.setattr(file_compaction, "FILES_PER_TASK", 2)
    spec = write_capture_files(tmp_path, packets, range(100, 1000, 100), CaptureBuilder("", 0, 0).random)
    capture = CaptureBuilder("", 0, 0)
    capture.packets = packets
    (tmp_path / "in/truncated.gz").write_bytes(gzip.compress(capture.to_pcap())[:-999])
    with pytest.raises(InputError, match=r"truncated\.gz: cannot be read to its end"):
        read_chunks(spec, 2)
    assert list(tmp_path.rglob("pack-*"))
