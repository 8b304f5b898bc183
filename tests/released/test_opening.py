"""Backward compatibility with released formats. If a test fails, fix the code, not the archive."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from idscore.api.dataset import DatasetSpec
from idscore.api.manifests import load_manifests
from idscore.artifacts.repository import Artifact
from idscore.detection.bundle import Bundle
from idscore.engines.local import LocalEngine
from idscore.feedback.rules import load_feedback, read_labelled_records
from idscore.retention.purge import PurgePlan
from idscore.stages.detector.build import build_detector
from idscore.stages.model import build_model
from idscore.stages.tree import build_tree, open_parent_dataset
from tests.released.stored import (
    BUCKET,
    SINKS,
    STORE,
    SteppedService,
    compute_predictions,
    repository,
    storage,
)

TOLERANCE = {"rel": 1e-3, "abs": 0.01}
"""Floating-point summation order differs between processors."""
MAX_SCORE_ERROR = 0.25
"""For the rare row whose value is then rounded into the next bin."""
CHECKSUMS = {"0.1.0.tar.xz": "65acfab938b77254"}


def test_release_archive_checksums_are_unchanged():
    archives = Path(__file__).parent.glob("*.tar.xz")
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in archives} == CHECKSUMS


def test_every_released_artifact_file_is_readable(release_directory):
    urls = [entry.url for entry in storage.list(BUCKET) if "/manifest" in entry.url]
    artifacts = [Artifact.open(storage, url) for url in urls]
    assert {artifact.manifest["kind"] for artifact in artifacts} == {
        "datasets",
        "trees",
        "models",
        "detectors",
    }
    for artifact in artifacts:
        for name in artifact.list_files():
            assert artifact.read_table(name).num_columns if name.endswith(".parquet") else artifact.read(name)


def test_released_detectors_reproduce_stored_predictions(expected):
    for name, stored in expected["detectors"].items():
        bundle = Bundle.open(storage, stored["url"])
        actual, scores = compute_predictions(bundle), np.array(stored["score"])
        assert actual["score"] == pytest.approx(stored["score"], abs=MAX_SCORE_ERROR), name
        assert np.isclose(actual["score"], scores, TOLERANCE["rel"], TOLERANCE["abs"]).mean() >= 0.98, name
        assert actual["cluster"] == stored["cluster"], name
        # A score within TOLERANCE of a threshold may fall on either side of it.
        for column, threshold in {"alert": bundle.threshold, "family": 0}.items():
            changed = np.array(actual[column]) != np.array(stored[column])
            assert scores[changed].tolist() == pytest.approx([threshold] * changed.sum(), **TOLERANCE), name


def test_service_resumes_released_flows_incidents_and_outbox(expected):
    def get_incident_fields(event):
        field_names = ("incident_id", "family", "flow_count", "first_seen", "last_seen", "model")
        return event["src_ip"], *(event["alert"]["metadata"][name] for name in field_names)

    def get_scores(events):
        return [float(event["alert"]["metadata"]["score"][0]) for event in events]

    assert storage.list(SINKS[0]) and not storage.list(SINKS[1])
    for alerts in SteppedService(Bundle.open(storage, expected["detectors"]["office"]["url"])).flush_alerts():
        assert list(map(get_incident_fields, alerts)) == list(map(get_incident_fields, expected["alerts"]))
        assert get_scores(alerts) == pytest.approx(get_scores(expected["alerts"]), abs=MAX_SCORE_ERROR)


def test_verdicts_match_records_in_released_cases(release_directory, expected):
    ids = [event["alert"]["metadata"]["incident_id"][0] for event in expected["alerts"]]
    spec = load_manifests([release_directory / "pipeline.yaml"]).datasets["office"].to_json_dict()
    reviewed_spec = DatasetSpec(
        **spec | {"verdicts": [{"incident": incident_id, "label": "attack"} for incident_id in ids]}
    )
    feedback = load_feedback(reviewed_spec, repository, LocalEngine())
    batches = list(read_labelled_records(storage, feedback.verdict_labels))
    assert feedback.counts["confirmed"] >= 5 and len(feedback.rules) >= sum(map(len, batches)) > 10
    assert {"src_payload" in batch.schema.names for batch in batches} == {True, False}


def test_each_stage_builds_on_released_parent_artifact(release_directory, expected):
    specs, stored = load_manifests([release_directory / "pipeline.yaml"]), expected["detectors"]["office"]
    tree, *models = map(repository.open, Artifact.open(storage, stored["url"]).manifest["inputs"])
    by_node, spec = {model.details["node"]: model for model in models}, specs.trees["office"]

    def copy_with_new_seed(spec):
        return spec.model_copy(update={"seed": 1})

    rebuilt_tree = build_tree(
        copy_with_new_seed(spec), open_parent_dataset(tree, repository), repository, LocalEngine()
    )
    assert not rebuilt_tree.reused and rebuilt_tree.details["nodes"]["root"] == tree.details["nodes"]["root"]
    by_node["0"] = build_model(
        copy_with_new_seed(spec.model_template), "0", tree, by_node["root"], repository
    )
    detector = build_detector(
        copy_with_new_seed(specs.detectors["zscore"]), tree, list(by_node.values()), repository
    )
    assert not (by_node["0"].reused or detector.reused)
    assert np.equal(compute_predictions(Bundle.load(detector.read))["alert"], stored["alert"]).mean() > 0.8


def test_purge_plan_covers_every_released_file(release_directory):
    purge = PurgePlan.from_url(storage, STORE)
    assert purge.undelivered_alert_count and not purge.remaining_files
