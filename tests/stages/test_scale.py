"""Inputs that exceed the stages' memory limits. The fast tests lower the limits."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.scale import measure_in_subprocess
from benchmarks.scale_input import write_captures
from idscore.api.manifests import load_manifests
from idscore.engines import shuffle
from idscore.engines.local import LocalEngine
from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.records.arrow_conversion import build_binary_array
from idscore.stages import model
from idscore.stages.dataset import vocabulary
from idscore.stages.dataset.build import build_dataset
from idscore.stages.detector import build as detector
from idscore.stages.pipeline import open_repository, run_pipeline
from tests.tables import generate_traffic, write_manifest


def create_manifests(directory, row_count, store="store", **settings):
    pq.write_table(pa.table(generate_traffic(row_count, payloads=True)), directory / "rows.parquet")
    sources = [{"url": str(directory / "rows.parquet")}]
    return load_manifests([write_manifest(directory / "m.yaml", sources, store, **settings)])


def test_stages_over_memory_limit_sample_rows_and_report_unused_count(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_BYTES", 200_000)
    monkeypatch.setattr(model, "MAX_TRAINING_BYTES", 400_000)
    monkeypatch.setattr(model, "MAX_VALIDATION_BYTES", 60_000)
    monkeypatch.setattr(model, "LARGE_PAYLOAD_ROWS", 1000)
    monkeypatch.setattr(detector, "MAX_HOLDOUT_ROWS", 500)
    manifests = create_manifests(tmp_path, 8000, tree={"modelTemplate": {"candidates": ["boosted"]}})
    artifacts = run_pipeline(manifests, LocalEngine())
    row_counts, root = artifacts.datasets["office"].details["rows"], artifacts.models["office"][0]
    assert root.summary["rows"] == sum(row_counts["train"].values()) > root.summary["unusedRows"] > 2000
    summary = artifacts.detectors["office"].summary
    assert summary["unusedRows"] == row_counts["holdout"]["benign"] - 500
    assert summary["recall"] > 0.99
    assert not list(tmp_path.rglob(f"{shuffle.SCRATCH_DIRECTORY}/**/*.*"))


def test_vocabulary_is_independent_of_counting_task_count(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_BYTES", 100_000)
    datasets, settings = [], {"ngrams": {"kinds": [{"size": 3}]}}
    for files_per_task in (1000, 2):
        monkeypatch.setattr(vocabulary, "MIN_FILES_PER_TASK", files_per_task)
        spec = create_manifests(tmp_path, 3000, f"store-{files_per_task}", dataset=settings).datasets[
            "office"
        ]
        datasets.append(build_dataset(spec, open_repository(spec.storage), LocalEngine()))
    assert len(datasets[0].list_files("train/")) > 2 and datasets[0].summary["ngrams"] > 100
    assert datasets[0].manifest["files"] == datasets[1].manifest["files"]


def test_ngram_counter_memory_is_bounded_for_random_payloads():
    rng, counter = np.random.default_rng(0), NgramCounter(NgramSpec("src_payload", 8))
    payloads = build_binary_array(np.arange(10_001) * 1000, np.frombuffer(rng.bytes(10**7), np.uint8))
    counter.add(payloads[:2], np.zeros(2, bool))
    counter.select_candidates(1)  # Loads the compiled code before memory is traced.
    tracemalloc.start()
    counter.add(payloads, rng.random(10_000) < 0.5)
    assert len(counter.select_candidates(24_576).keys) == 24_576
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counter.table.nbytes <= 192 << 20 and peak_bytes < 32 << 20


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_peak_memory_of_each_stage_is_bounded_when_flow_count_doubles(tmp_path, monkeypatch):
    """Both flow counts exceed every sampling limit."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    baseline_peaks, doubled_peaks = (
        measure_in_subprocess(write_captures(tmp_path / str(flow_count), flow_count), 0).peak_bytes
        for flow_count in (700_000, 1_400_000)
    )
    assert max(doubled_peaks.values()) < 8e9
    for stage, peak_bytes in doubled_peaks.items():
        assert peak_bytes < 1.3 * baseline_peaks[stage], stage
