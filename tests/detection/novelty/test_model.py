"""Tests novelty with detectors built by the real stages from synthetic labelled tables."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binomtest

import idscore
from idscore.api.manifests import load_manifests
from idscore.detection.bundle import Bundle
from idscore.detection.scorer import NoveltyBlend
from idscore.engines.local import LocalEngine
from idscore.features.labelled_examples import get_attack_mask
from idscore.records.arrow_conversion import to_single_batch
from idscore.stages.pipeline import run_pipeline
from idscore.storage.router import Storage
from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.tables import generate_traffic, measure_recall_at_rate, write_manifest


def build_detector(directory, rows, **detector_spec):
    """Train on `rows` in `directory`, and return the bundle and the pipeline result."""
    pq.write_table(pa.table(rows), directory / "rows.parquet")
    tree = {"maxDepth": 0, "modelTemplate": {"candidates": ["boosted"]}}
    manifest = write_manifest(
        directory / "a.yaml", [{"url": "rows.parquet"}], tree=tree, detector=detector_spec
    )
    result = run_pipeline(load_manifests([manifest]), LocalEngine())
    return Bundle.open(Storage(), result.detectors["office"].url), result


def generate_benign_rows(row_count, seed):
    all_rows = generate_traffic(int(row_count * 1.6), seed)
    return all_rows.filter(~get_attack_mask(all_rows))[:row_count]


def generate_exfiltration_rows(row_count):
    """Return nearly identical rows outside the training distribution: long duration, low rate, small size."""
    rng = np.random.default_rng(9)
    columns = {"duration": rng.normal(900, 9, row_count), "rate": rng.normal(0.01, 0.001, row_count)}
    return pa.record_batch(
        columns | {"size": [60.0] * row_count, "service": ["dns"] * row_count, "label": ["x"] * row_count}
    )


def concatenate_batches(*batches):
    return to_single_batch(pa.concat_tables(map(pa.table, batches)))


def test_skipping_novelty_above_skip_logit_changes_scores_negligibly(tmp_path):
    scorer = build_detector(tmp_path, generate_traffic(20_000))[0].scorer
    rows = scorer.encoder.encode(generate_traffic(2000, 5))
    logits = np.linspace(-12, 12, len(rows))
    expected = scorer.blend.combine(logits, scorer.novelty.score(rows, scorer.encoder))
    scores, is_skipped = scorer.apply_novelty(rows, logits), logits >= scorer.blend.skip_novelty_logit
    assert scores[~is_skipped].tolist() == expected[~is_skipped].tolist()
    assert scores[is_skipped] == pytest.approx(expected[is_skipped], abs=0.005)


def test_unseen_attack_alerts_only_with_novelty_enabled(tmp_path):
    predictions = build_detector(tmp_path, generate_traffic(20_000), falsePositiveRate=0.01)[0].score(
        generate_exfiltration_rows(100)
    )
    assert predictions.alert.all() and set(predictions.family.to_pylist()) == {"benign"}
    bundle_without_novelty = build_detector(
        tmp_path, generate_traffic(20_000), falsePositiveRate=0.01, novelty=False
    )[0]
    assert not bundle_without_novelty.score(generate_exfiltration_rows(100)).alert.any()


def test_detector_trained_on_benign_rows_alerts_on_outliers(tmp_path):
    bundle, _ = build_detector(tmp_path, generate_benign_rows(5000, 0), falsePositiveRate=0.01)
    assert bundle.score(generate_exfiltration_rows(100)).alert.all()
    assert bundle.score(generate_benign_rows(5000, 1)).alert.mean() < 0.03
    assert (
        bundle.find_evidence(generate_exfiltration_rows(1))[0][0]
        .describe(False)
        .startswith(("duration=", "size="))
    )


def test_detector_trained_on_unlabelled_rows_ranks_their_attacks_first(tmp_path):
    rows = concatenate_batches(generate_benign_rows(9900, 0), generate_exfiltration_rows(100))
    bundle, result = build_detector(tmp_path, rows.drop_columns("label"))
    assert "assumed to be mostly benign" in result.datasets["office"].summary["warnings"][0]
    assert measure_recall_at_rate(bundle.score(rows).score, get_attack_mask(rows), 0.005) == 1


def test_detector_trained_on_unlabelled_capture_alerts_on_every_family_with_few_false_positives(
    synthetic_directory,
):
    with pytest.warns(idscore.InputWarning):
        detector = idscore.train(synthetic_directory / "train/benign.pcap")
    scores = detector.score(synthetic_directory / "live.pcap")
    sources, alerts = np.array(scores["src_ip"].to_pylist()), np.array(scores["alert"].to_pylist())
    alert_counts = {family: alerts[sources == source].sum() for family, source in LIVE_ATTACKERS.items()}
    assert min(alert_counts.values()) >= 34, f"of 40 flows each: {alert_counts}"
    assert alerts[~np.isin(sources, list(LIVE_ATTACKERS.values()))].mean() < 0.005


@pytest.mark.parametrize("duplicate_count", [0, 20_000])
def test_threshold_meets_target_rate_with_duplicates_counted(tmp_path, duplicate_count):
    duplicates = (
        generate_exfiltration_rows(1)
        .set_column(4, "label", pa.array(["benign"]))
        .take(np.zeros(duplicate_count, int))
    )
    bundle, result = build_detector(
        tmp_path, concatenate_batches(generate_traffic(43_000), duplicates), falsePositiveRate=0.02
    )
    rate = bundle.score(concatenate_batches(generate_benign_rows(30_000, 1), duplicates)).alert.mean()
    holdout_count = result.datasets["office"].details["rows"]["holdout"]["benign"]
    distinct_fraction = 30_000 / (30_000 + duplicate_count)
    assert (
        binomtest(
            round(0.02 / distinct_fraction * holdout_count), holdout_count, rate / distinct_fraction
        ).pvalue
        > 0.01
    )
    assert not result.detectors["office"].summary["warnings"]


@pytest.mark.parametrize("ceiling", [0, -4])
def test_blend_ranks_classified_attack_above_novel_row(ceiling):
    typical_score, novel_score, attack_score = NoveltyBlend(ceiling).combine(
        ceiling + np.array([-2, -2, 2]), np.array([0, 7, 0])
    )
    assert typical_score + 1.5 < novel_score < attack_score


def test_unseen_combination_of_common_values_alerts(tmp_path):
    rng = np.random.default_rng(0)
    columns = dict(zip("acdefghijk", rng.random((10, 6000)), strict=True))
    rows = pa.record_batch(columns | {"b": columns["a"], "label": ["benign"] * 6000})
    bundle, _ = build_detector(tmp_path, rows, falsePositiveRate=0.01)
    shifted_rows = rows[:500].set_column(10, "b", pa.array((columns["a"][:500] + 0.3) % 1))
    assert bundle.score(shifted_rows).alert.mean() > 0.3
