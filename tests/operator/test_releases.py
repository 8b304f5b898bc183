"""The promotion gate, the release history and version pinning."""

import pytest

from idscore.api.status import MAX_HISTORY
from tests.operator.fake_cluster import STORAGE, get_pod_template, get_stage_request

SPEC_CHANGE = {"seed": 1}


def get_history_versions(cluster):
    return [release["version"] for release in cluster.get_status("Detector").get("history", [])]


def get_latest_version(cluster):
    return cluster.get_status("Detector")["summary"]["version"]


def get_deployed_url(cluster):
    """Return the bundle URL in the Deployment's arguments."""
    (deployment,) = cluster.get_objects("Deployment")
    return get_pod_template(deployment)["spec"]["containers"][0]["args"][1]


def get_release_url(release):
    return f"{release['storage']['url']}/{release['artifact']}"


def get_events(cluster, reason):
    return [event for event in cluster.events if event["reason"] == reason]


@pytest.fixture
def first_release(ready_cluster):
    return ready_cluster.get_status("Detector")["history"][0]


@pytest.fixture
def promoted_cluster(ready_cluster, first_release):
    ready_cluster.apply_resource("Detector", **SPEC_CHANGE)
    ready_cluster.complete_workload(*ready_cluster.get_workloads(), recall=0.95)
    ready_cluster.complete_rollouts()
    return ready_cluster


@pytest.fixture
def held_back_cluster(ready_cluster, first_release):
    ready_cluster.apply_resource("Detector", **SPEC_CHANGE)
    ready_cluster.complete_workload(*ready_cluster.get_workloads(), passed=False, recall=0.4)
    ready_cluster.complete_rollouts()
    return ready_cluster


def test_first_model_is_promoted_without_gate_baseline(cluster):
    cluster.run_pipeline(stop_stage="detector")
    assert "serving" not in get_stage_request(*cluster.get_workloads())
    cluster.run_pipeline()
    assert (
        get_history_versions(cluster)
        == [cluster.get_status("Detector")["serving"]]
        == [get_latest_version(cluster)]
    )


def test_model_that_passes_gate_is_deployed_without_rebuild(ready_cluster, first_release):
    ready_cluster.apply_resource("Detector", **SPEC_CHANGE)
    (job,) = ready_cluster.get_workloads()
    assert get_stage_request(job)["serving"] == first_release["artifact"] and get_deployed_url(
        ready_cluster
    ) == get_release_url(first_release)

    ready_cluster.complete_workload(job, recall=0.95)
    status = ready_cluster.get_status("Detector")
    assert not ready_cluster.get_workloads() and get_deployed_url(ready_cluster).endswith(
        status["summary"]["artifact"]
    )
    assert (status["serving"], status["recall"]) == (first_release["version"], "90.0%")

    assert ready_cluster.run_pipeline() == []
    status = ready_cluster.get_status("Detector")
    assert (status["serving"], status["recall"]) == (get_latest_version(ready_cluster), "95.0%")
    assert get_history_versions(ready_cluster) == [
        get_latest_version(ready_cluster),
        first_release["version"],
    ]
    assert f"passed the gate against {first_release['version']}" in ready_cluster.get_condition("Detector")[2]
    assert len(get_events(ready_cluster, "Promoted")) == 2


def test_model_that_fails_gate_reports_held_back_with_reason(held_back_cluster, first_release):
    condition, reason, message = held_back_cluster.get_condition("Detector")
    assert (condition, reason) == ("Stalled", "HeldBack")
    assert (
        "Recall 40% against 90%." in message
        and f'"{get_latest_version(held_back_cluster)}" to overrule' in message
    )
    assert [(event["type"], event["message"]) for event in get_events(held_back_cluster, reason)] == [
        ("Warning", message)
    ]
    status = held_back_cluster.get_status("Detector")
    assert (status["serving"], status["recall"], status["history"]) == (
        first_release["version"],
        "90.0%",
        [first_release],
    )
    assert get_deployed_url(held_back_cluster) == get_release_url(first_release)
    held_back_cluster.writes.clear()
    held_back_cluster.reconcile_until_stable(seconds=86_400)
    assert not held_back_cluster.writes


@pytest.mark.parametrize("gate", [None, {"passed": True, "against": "0" * 16, "reason": ""}])
def test_gate_result_not_against_serving_version_blocks_promotion(ready_cluster, first_release, gate):
    ready_cluster.apply_resource("Detector", **SPEC_CHANGE)
    ready_cluster.complete_workload(*ready_cluster.get_workloads(), gate=gate)
    assert ready_cluster.get_condition("Detector")[1] == "HeldBack" and get_deployed_url(
        ready_cluster
    ) == get_release_url(first_release)


def test_reverting_spec_change_clears_held_back(held_back_cluster, first_release):
    held_back_cluster.apply_resource("Detector")
    held_back_cluster.complete_workload(*held_back_cluster.get_workloads(), gate=None)
    assert held_back_cluster.is_all_ready() and held_back_cluster.get_status("Detector")["history"] == [
        first_release
    ]


def test_gate_change_reevaluates_held_back_model(held_back_cluster, first_release):
    held_back_cluster.apply_resource("Detector", **SPEC_CHANGE, gate={"recallLoss": 0.9})
    request = get_stage_request(*held_back_cluster.get_workloads())
    assert (request["serving"], request["detector"]["gate"]["recallLoss"]) == (first_release["artifact"], 0.9)
    assert held_back_cluster.get_condition("Detector")[0] == "Reconciling" and get_deployed_url(
        held_back_cluster
    ) == get_release_url(first_release)
    assert held_back_cluster.run_pipeline() == ["detector"] and get_history_versions(held_back_cluster)[
        0
    ] == get_latest_version(held_back_cluster)
    held_back_cluster.apply_resource("Detector", **SPEC_CHANGE)
    assert held_back_cluster.run_pipeline() == [] and held_back_cluster.is_all_ready()


def test_disabled_gate_promotes_model_immediately(held_back_cluster):
    held_back_cluster.apply_resource("Detector", **SPEC_CHANGE, gate={"enabled": False})
    assert held_back_cluster.run_pipeline() == [] and get_history_versions(held_back_cluster)[
        0
    ] == get_latest_version(held_back_cluster)
    held_back_cluster.apply_resource("Detector", seed=2, gate={"enabled": False})
    assert "serving" not in get_stage_request(*held_back_cluster.get_workloads())
    held_back_cluster.run_pipeline()
    assert (
        len(get_history_versions(held_back_cluster)) == 3
        and "The gate was off." in held_back_cluster.get_condition("Detector")[2]
    )
    held_back_cluster.apply_resource("Detector", seed=2)
    assert held_back_cluster.run_pipeline() == [] and held_back_cluster.is_all_ready()


def test_storage_change_skips_gate_and_allows_rollback(ready_cluster, first_release):
    ready_cluster.apply_resource("IDSDataset", storage=STORAGE | {"url": "s3://acme/other"})
    ready_cluster.run_pipeline(stop_stage="detector")
    assert "serving" not in get_stage_request(*ready_cluster.get_workloads()) and get_deployed_url(
        ready_cluster
    ) == get_release_url(first_release)
    ready_cluster.run_pipeline()
    assert get_deployed_url(ready_cluster).startswith("s3://acme/other/")
    assert "The storage changed" in ready_cluster.get_condition("Detector")[2]
    assert "The storage changed" in get_events(ready_cluster, "Promoted")[-1]["message"]
    ready_cluster.apply_resource("Detector", version=first_release["version"])
    assert get_deployed_url(ready_cluster) == get_release_url(first_release)


def test_trailing_slash_in_storage_url_does_not_skip_gate(ready_cluster, first_release):
    ready_cluster.apply_resource("IDSDataset", storage=STORAGE | {"url": f"{STORAGE['url']}/"})
    ready_cluster.run_pipeline(stop_stage="detector")
    assert get_stage_request(*ready_cluster.get_workloads())["serving"] == first_release["artifact"]


def test_secret_change_updates_deployment_of_serving_model(held_back_cluster):
    held_back_cluster.apply_resource("IDSDataset", storage=STORAGE | {"secretRef": {"name": "rotated"}})
    assert (
        "rotated" in str(held_back_cluster.get_objects("Deployment"))
        and not held_back_cluster.get_workloads()
    )


def test_pinning_version_rolls_back_and_unpinning_rolls_forward(promoted_cluster, first_release):
    second_version = get_latest_version(promoted_cluster)
    promoted_cluster.apply_resource("Detector", **SPEC_CHANGE, version=first_release["version"])
    assert promoted_cluster.run_pipeline() == [] and get_deployed_url(promoted_cluster) == get_release_url(
        first_release
    )
    assert promoted_cluster.get_condition("Detector")[:2] == ("Ready", "Pinned")
    assert promoted_cluster.get_status("Detector")["recall"] == "90.0%"
    promoted_cluster.apply_resource("Detector", **SPEC_CHANGE)
    assert promoted_cluster.run_pipeline() == [] and get_history_versions(promoted_cluster) == [
        second_version,
        first_release["version"],
    ]


def test_unpinning_gates_latest_model_against_pinned_version(promoted_cluster, first_release):
    promoted_cluster.apply_resource("Detector", seed=2)
    promoted_cluster.run_pipeline()
    promoted_cluster.apply_resource("Detector", seed=2, version=first_release["version"])
    assert promoted_cluster.run_pipeline() == []
    promoted_cluster.apply_resource("Detector", seed=2)
    assert get_stage_request(*promoted_cluster.get_workloads())["serving"] == first_release["artifact"]
    promoted_cluster.complete_workload(*promoted_cluster.get_workloads(), passed=False)
    assert promoted_cluster.get_condition("Detector")[1] == "HeldBack" and get_deployed_url(
        promoted_cluster
    ) == get_release_url(first_release)


def test_pinning_during_build_changes_gate_baseline(promoted_cluster, first_release):
    promoted_cluster.apply_resource("Detector", seed=2)
    promoted_cluster.apply_resource("Detector", seed=2, version=first_release["version"])
    assert get_stage_request(*promoted_cluster.get_workloads())["serving"] == first_release["artifact"]
    promoted_cluster.run_pipeline()
    assert promoted_cluster.get_condition("Detector")[1] == "Pinned" and get_deployed_url(
        promoted_cluster
    ) == get_release_url(first_release)


def test_pinned_held_back_version_keeps_serving_after_unpinning(held_back_cluster):
    for version_field in [{"version": get_latest_version(held_back_cluster)}, {}]:
        held_back_cluster.apply_resource("Detector", **SPEC_CHANGE, **version_field)
        assert held_back_cluster.run_pipeline() == [] and held_back_cluster.is_all_ready()
        assert held_back_cluster.get_status("Detector")["serving"] == get_latest_version(held_back_cluster)


def test_rollback_succeeds_after_tree_is_deleted(promoted_cluster, first_release):
    promoted_cluster.remove_object(promoted_cluster.objects["ClusterTree", "web"])
    promoted_cluster.apply_resource("Detector", **SPEC_CHANGE, version=first_release["version"])
    assert get_deployed_url(promoted_cluster) == get_release_url(first_release)


def test_unknown_pinned_version_stalls_and_keeps_deployment(ready_cluster, first_release):
    ready_cluster.apply_resource("Detector", **SPEC_CHANGE, version="f" * 16)
    ready_cluster.run_pipeline()
    condition, reason, message = ready_cluster.get_condition("Detector")
    assert (condition, reason) == ("Stalled", "UnknownVersion")
    assert f"one of: {first_release['version']}, {get_latest_version(ready_cluster)}." in message
    assert get_deployed_url(ready_cluster) == get_release_url(first_release)


def test_new_detector_with_unknown_pinned_version_has_no_deployment(cluster):
    cluster.apply_resource("Detector", version="f" * 16)
    assert cluster.get_condition("Detector")[1] == "Waiting"
    cluster.run_pipeline()
    assert "No version is serving" in cluster.get_condition("Detector")[2] and not cluster.get_objects(
        "Deployment"
    )


def test_history_is_truncated_to_latest_releases(ready_cluster):
    versions = []
    for seed in range(1, MAX_HISTORY + 2):
        ready_cluster.apply_resource("Detector", seed=seed)
        ready_cluster.run_pipeline()
        versions.insert(0, get_latest_version(ready_cluster))
    assert get_history_versions(ready_cluster) == versions[:MAX_HISTORY]


def test_partly_invalid_status_retains_valid_history_entries(held_back_cluster, first_release):
    status = held_back_cluster.get_status("Detector")
    status["history"] = [
        first_release | {"unknownField": 1},
        {"version": "?"},
        first_release | {"since": "invalid"},
    ]
    status |= {"summary": {"version": 7}, "blockedSince": "invalid", "unknownField": 1}
    held_back_cluster.reconcile_until_stable()
    assert held_back_cluster.get_status("Detector")["history"] == [first_release] and get_deployed_url(
        held_back_cluster
    ) == get_release_url(first_release)
    assert get_stage_request(*held_back_cluster.get_workloads())["serving"] == first_release["artifact"]
