import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from idscore.api.gate import GateSettings
from idscore.api.manifests import load_manifests
from idscore.api.stage_request import DetectorSummary, StageRequest
from idscore.engines.local import LocalEngine
from idscore.errors import InputError
from idscore.features.splitting import HOLDOUT, TRAIN, VALIDATION
from idscore.stages.dataset.partition_reader import read_split
from idscore.stages.gate.promotion_gate import compare_models, load_gate_model
from idscore.stages.gate.shared_holdout import SharedHoldout
from idscore.stages.pipeline import open_repository, run_pipeline
from idscore.stages.pod_runner import build_stage_result
from tests.tables import generate_traffic, run_idscore, write_manifest

TREE_SETTINGS = {"maxDepth": 0, "modelTemplate": {"candidates": ["boosted"], "budget": 1}}
ROWS = pa.table(generate_traffic(2000))
BENIGN_ROWS = ROWS.filter(pc.field("label") == "benign")


class GateTestDetector:
    """A detector trained in `directory` on `sources`, which is a list of source specs or one table.

    By default 40% of the rows are held out, so that a small table is sufficient.
    """

    def __init__(self, directory, sources, detector_settings=None, **dataset_settings):
        directory.mkdir(exist_ok=True)
        if isinstance(sources, pa.Table):
            path = directory / f"{len(list(directory.iterdir()))}.parquet"
            pq.write_table(sources, path)
            sources = [{"url": str(path)}]
        dataset_settings = {"split": {"holdout": 0.4, "attackHoldout": 0.4}} | dataset_settings
        self.manifest_path = directory / f"{len(list(directory.iterdir()))}.yaml"
        write_manifest(
            self.manifest_path, sources, "store", dataset_settings, TREE_SETTINGS, detector_settings
        )
        specs = load_manifests([self.manifest_path])
        self.spec, self.storage = specs.detectors["office"], specs.datasets["office"].storage
        self.artifact = run_pipeline(specs, LocalEngine()).detectors["office"]

    @property
    def model(self):
        return load_gate_model(self.artifact, open_repository(self.storage))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("gate")


@pytest.fixture(scope="module")
def serving_detector(directory):
    return GateTestDetector(directory, ROWS)


@pytest.fixture(scope="module")
def reseeded_detector(directory):
    return GateTestDetector(directory, ROWS, seed=1)


@pytest.fixture(scope="module")
def regressed_detector(directory):
    """A detector that was trained without the injection family and without novelty."""
    return GateTestDetector(directory, ROWS.filter(pc.field("label") != "injection"), {"novelty": False})


def compare_detectors(serving, new, **settings):
    return compare_models(GateSettings(**settings), serving.model, new.model)


def override_threshold(detector, threshold):
    return replace(detector.model, bundle=replace(detector.model.bundle, threshold=threshold))


def replace_labels(rows, labels):
    return rows.drop_columns("label").append_column("label", labels)


def read_row_ids(model, *splits):
    """Return the values of the `rate` column in `splits`. They are unique, so they identify rows."""
    tables = (table for split in splits for table in read_split(model.dataset, split))
    return {rate for table in tables for rate in table["rate"].to_pylist()}


def get_stage_summary(detector, serving_ref):
    request = StageRequest(storage=detector.storage, detector=detector.spec, serving=serving_ref)
    return DetectorSummary.model_validate(build_stage_result(request, detector.artifact))


def test_reseeded_model_passes_on_rows_that_neither_model_trained_on(serving_detector, reseeded_detector):
    serving, new = serving_detector.model, reseeded_detector.model
    unseen_ids = read_row_ids(serving, HOLDOUT) | read_row_ids(new, HOLDOUT)
    unseen_ids -= read_row_ids(serving, TRAIN, VALIDATION) | read_row_ids(new, TRAIN, VALIDATION)
    assert 200 < len(SharedHoldout(serving, new).score().labels) == len(unseen_ids) < 500
    assert compare_detectors(serving_detector, reseeded_detector).passed
    assert compare_detectors(reseeded_detector, serving_detector).passed


@pytest.mark.parametrize(
    ("threshold", "expected_reason"), [(np.inf, "misses more"), (-np.inf, "more false positives")]
)
def test_gate_fails_model_that_never_or_always_alerts(
    serving_detector, reseeded_detector, threshold, expected_reason
):
    new = override_threshold(reseeded_detector, threshold)
    result = compare_models(GateSettings(), serving_detector.model, new)
    assert not result.passed and expected_reason in result.reason and "synthetic" not in result.reason


def test_family_recall_loss_fails_gate_unless_tolerated(serving_detector, regressed_detector):
    result = compare_detectors(serving_detector, regressed_detector, recall_loss=1)
    assert not result.passed and "misses more of injection" in result.reason
    assert compare_detectors(serving_detector, regressed_detector, recall_loss=1, family_recall_loss=1).passed


def test_new_labels_take_precedence_if_minority_of_family_is_relabelled(serving_detector, directory):
    is_relabelled = pc.equal(ROWS["label"], "Flood").to_numpy() & (np.arange(2000) < 200)
    new = GateTestDetector(
        directory, replace_labels(ROWS, pc.if_else(is_relabelled, "benign", ROWS["label"]))
    )
    labels = SharedHoldout(serving_detector.model, new.model).score().labels
    assert (labels == "Flood").sum() <= new.model.dataset.details["rows"][HOLDOUT]["Flood"]
    assert "as benign" not in compare_detectors(serving_detector, new).reason


def test_gate_fails_if_majority_of_family_is_relabelled_benign(serving_detector, directory):
    labels = pc.if_else(pc.equal(ROWS["label"], "Flood"), "benign", ROWS["label"])
    result = compare_detectors(serving_detector, GateTestDetector(directory, replace_labels(ROWS, labels)))
    assert not result.passed and "learnt most of Flood as benign" in result.reason


def test_serving_alerts_on_drifted_traffic_do_not_count_as_recall(serving_detector, directory):
    """The serving model alerts on new backup traffic, and a new attack is indistinguishable from backups."""
    backups = pa.table(generate_traffic(1000, seed=5)).filter(pc.field("label") == "benign")
    backups = backups.set_column(2, "size", pc.add(backups["size"], 2000))
    labels = pa.array(np.where(np.arange(len(backups)) % 5, "benign", "stealth"))
    new = GateTestDetector(directory, pa.concat_tables([ROWS, replace_labels(backups, labels)]))
    result = compare_detectors(serving_detector, new)
    assert result.passed and re.search(r"benign rows \d\d+ -> \d ", result.reason), result.reason


def test_changed_false_positive_rate_passes_with_caveat(serving_detector, directory):
    high_rate_detector = GateTestDetector(directory, ROWS, {"falsePositiveRate": 0.2})
    for serving, new in ((serving_detector, high_rate_detector), (high_rate_detector, serving_detector)):
        result = compare_detectors(serving, new)
        assert result.passed and "falsePositiveRate" in result.reason


def test_gate_is_inconclusive_only_if_neither_dataset_has_all_columns(serving_detector, directory):
    without_service, without_duration = (
        GateTestDetector(directory, ROWS.drop_columns(name)) for name in ("service", "duration")
    )
    assert compare_detectors(serving_detector, without_service).passed
    assert compare_detectors(without_service, serving_detector).passed
    result = compare_detectors(without_service, without_duration)
    assert not result.passed and result.reason.startswith("Cannot tell: the new rows lack duration")
    assert "overrule" in result.reason


def test_gate_is_inconclusive_with_too_few_shared_rows(tmp_path):
    serving, new = (GateTestDetector(tmp_path, BENIGN_ROWS[:200], split={}, seed=seed) for seed in (0, 1))
    result = compare_detectors(serving, new)
    assert not result.passed and "Cannot tell" in result.reason and "add recent traffic" in result.reason


def test_gate_uses_synthetic_outliers_for_table_without_attacks(tmp_path):
    serving, new = (GateTestDetector(tmp_path, BENIGN_ROWS, seed=seed) for seed in (0, 1))
    result = compare_detectors(serving, new)
    assert result.passed and "synthetic outliers" in result.reason and "scans" not in result.reason
    non_alerting_model = override_threshold(new, np.inf)
    result = compare_models(GateSettings(), serving.model, non_alerting_model)
    assert "Worse: it misses more synthetic" in result.reason
    assert not compare_models(GateSettings(), override_threshold(serving, np.inf), non_alerting_model).passed


def test_gate_uses_new_rows_if_serving_dataset_is_deleted(tmp_path, reseeded_detector, regressed_detector):
    serving = GateTestDetector(tmp_path, ROWS)
    next(tmp_path.glob("store/datasets/*/*/train/*")).unlink()
    assert serving.model.dataset is None
    shutil.rmtree(tmp_path / "store" / "datasets")
    result = compare_detectors(serving, reseeded_detector)
    assert result.passed and "dataset is gone" in result.reason
    result = compare_detectors(serving, regressed_detector)
    assert not result.passed and "injection, which it did not learn" in result.reason


def test_stage_summary_includes_gate_result_if_serving_ref_is_set(serving_detector, regressed_detector):
    serving_artifact = serving_detector.artifact
    assert get_stage_summary(serving_detector, None).gate is None
    assert get_stage_summary(serving_detector, serving_artifact.ref).gate.passed
    summary = get_stage_summary(regressed_detector, serving_artifact.ref)
    assert not summary.gate.passed and summary.gate.against == serving_artifact.summary["version"]
    assert summary.artifact == regressed_detector.artifact.ref
    with pytest.raises(InputError, match=r"gate\.enabled"):
        get_stage_summary(regressed_detector, f"detectors/{'0' * 16}/manifest-{'0' * 16}.json")


def test_summary_with_long_labels_fits_termination_message(directory):
    long_names = pa.array([f'{index % 5}"\x01' + "\U0001f600" * 500 for index in range(len(ROWS))])
    labels = pc.if_else(pc.equal(ROWS["label"], "benign"), "benign", long_names)
    serving = GateTestDetector(directory, replace_labels(ROWS, labels))
    new = GateTestDetector(directory, replace_labels(ROWS, pa.repeat("benign", len(ROWS))))
    summary = get_stage_summary(new, serving.artifact.ref)
    longest_message = summary.to_json_dict() | {"warnings": ["x" * 300] * 5}
    assert not summary.gate.passed and len(json.dumps(longest_message, ensure_ascii=False).encode()) < 4096


def test_run_against_prints_gate_result_and_exits_with_3_on_failure(
    serving_detector, reseeded_detector, regressed_detector
):
    options = "--against", serving_detector.artifact.directory
    assert "Passed the gate" in run_idscore("run", reseeded_detector.manifest_path, *options).stderr
    result = run_idscore("run", regressed_detector.manifest_path, *options, status=3)
    assert "Held back" in result.stderr and result.stdout.strip() == regressed_detector.artifact.directory


def test_gate_scores_scans_and_beacons_for_captures_with_different_flow_settings(
    tmp_path, synthetic_directory
):
    sources, ngrams = (
        [{"url": str(synthetic_directory / "live.pcap"), "label": "benign"}],
        {"vocabulary": 256},
    )
    serving = GateTestDetector(tmp_path, sources, ngrams=ngrams)
    new = GateTestDetector(tmp_path, sources, ngrams=ngrams, flows={"payloadBytes": 64, "activeTimeout": 2})
    result = compare_detectors(serving, new, family_recall_loss=1)
    assert "synthetic scans" in result.reason and "synthetic beacons" in result.reason
    assert "Timeouts or layouts differ" in result.reason
    holdout_row_count = sum(map(len, read_split(serving.model.dataset, HOLDOUT)))
    assert len(SharedHoldout(serving.model, new.model).score().labels) <= holdout_row_count
    assert not compare_models(GateSettings(), serving.model, override_threshold(new, np.inf)).passed


def test_gate_scores_scans_and_beacons_for_suricata_flows(tmp_path):
    rng, lines = np.random.default_rng(0), []
    for index in range(600):
        timestamp, packet_count = f"2025-01-06T09:{index // 60:02}:{index % 60:02}", int(rng.integers(8, 90))
        flow = {"start": f"{timestamp}.000000+0000", "end": f"{timestamp}.{rng.integers(10**6):06}+0000"}
        for direction in ("toserver", "toclient"):
            byte_count = packet_count * int(rng.integers(200, 900))
            flow |= {f"pkts_{direction}": packet_count, f"bytes_{direction}": byte_count}
        event = {"timestamp": flow["end"], "event_type": "flow", "proto": "TCP", "app_proto": "tls"}
        event |= {"src_ip": f"192.0.2.{rng.integers(20)}", "src_port": 40000 + index, "dest_port": 443}
        event |= {"dest_ip": f"198.51.100.{rng.integers(20)}", "flow": flow}
        lines.append(json.dumps(event | {"tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}}))
    (tmp_path / "eve.json").write_text("\n".join(lines))
    detector = GateTestDetector(tmp_path, [{"url": "eve.json", "label": "benign"}])
    result = compare_models(GateSettings(), detector.model, override_threshold(detector, np.inf))
    assert not result.passed and re.search(r"scans 3\d\d -> 0 .* beacons 3\d\d -> 0 ", result.reason)


@pytest.mark.public_data
@pytest.mark.parametrize("file_name", ["zeek-conn.tsv.log", "zeek-conn.json.log", "argus-tabs.binetflow"])
def test_gate_scores_scans_for_zeek_and_argus_logs(tmp_path, shared_directory, file_name):
    sources = [{"url": str(shared_directory / "data" / "tables" / file_name), "label": "benign"}]
    serving, new = (GateTestDetector(tmp_path, sources, {"seed": seed}) for seed in (0, 1))
    result = compare_detectors(serving, new)
    assert result.passed and "synthetic scans" in result.reason
    assert "Worse" in compare_models(GateSettings(), serving.model, override_threshold(new, np.inf)).reason
