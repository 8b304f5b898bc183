import json

import pyarrow.parquet as pq

from tests.tables import run_idscore


def test_evaluate_counts_every_record_and_agrees_with_score(model, synthetic_directory, tmp_path):
    benign, scan = synthetic_directory / "train/benign.pcap", synthetic_directory / "train/port-scan.pcap"
    arguments = f"benign={benign}", f"new={scan}", f"new={scan}", synthetic_directory / "live.pcap"
    metrics = json.loads(run_idscore("evaluate", model, *arguments, "--json").stdout)
    run_idscore("score", model, benign, "--out", tmp_path / "benign.parquet")
    alerts = pq.read_table(tmp_path / "benign.parquet")["alert"].to_pylist()
    assert (metrics["benign"], metrics["false_positives"]) == (len(alerts), sum(alerts))
    assert metrics["unlabelled"] == metrics["records"] - metrics["benign"] - metrics["attacks"] > 0
    assert metrics["attacks"] % 2 == 0 and metrics["recall"] > 0.9
    assert not metrics["families"]["new"]["seen_in_training"]


def test_evaluate_accepts_single_class_and_rejects_unlabelled_input(model, synthetic_directory):
    scan = synthetic_directory / "train/port-scan.pcap"
    output = run_idscore("evaluate", model, f"worm\x1b={scan}").stdout
    assert "n/a" in output and "worm?" in output and "unseen in training" in output
    assert "no record has a label" in run_idscore("evaluate", model, scan, status=1).stderr
