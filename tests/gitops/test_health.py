"""The Argo CD health check, on what the operator writes to the fake cluster."""

import pytest

from idsoperator.kinds import STAGE_KINDS
from tests.argocd import evaluate_health
from tests.operator.fake_cluster import FakeCluster


def get_health_statuses(cluster):
    return {evaluate_health(body)[0] for kind in STAGE_KINDS for body in cluster.get_objects(kind.name)}


def test_pipeline_is_progressing_until_all_resources_are_healthy(cluster):
    assert get_health_statuses(cluster) == {"Progressing"}
    cluster.run_pipeline()
    assert cluster.get_objects("ClusterModel") and get_health_statuses(cluster) == {"Healthy"}


@pytest.mark.parametrize("status", [{}, {"status": {"observedGeneration": -1}}])
def test_unobserved_resource_is_progressing(cluster, status):
    body = {key: value for key, value in cluster.objects["Detector", "web"].items() if key != "status"}
    assert evaluate_health(body | status)[0] == "Progressing"


def test_failure_degrades_dependents_until_spec_changes(cluster):
    cluster.terminate_workload(cluster.get_workloads()[0], "", code=137, reason="OOMKilled")
    assert get_health_statuses(cluster) == {"Degraded"}
    dataset = cluster.objects["IDSDataset", "web"]
    assert evaluate_health(dataset)[1] == "{}: {}".format(*cluster.get_condition("IDSDataset")[1:])
    dataset["metadata"]["generation"] += 1
    assert evaluate_health(dataset)[0] == "Progressing"


def test_ready_condition_of_previous_generation_is_progressing(cluster):
    cluster.run_pipeline()
    detector = cluster.objects["Detector", "web"]
    detector["metadata"]["generation"] += 1
    assert evaluate_health(detector)[0] == "Progressing"


def test_transient_failure_is_degraded_only_after_timeout():
    cluster = FakeCluster()
    cluster.apply_resource("Detector")
    assert get_health_statuses(cluster) == {"Progressing"}
    cluster.reconcile_until_stable(seconds=600)
    assert get_health_statuses(cluster) == {"Degraded"}


@pytest.mark.parametrize("finished", [False, True])
def test_suspended_resource_reports_suspended(cluster, finished):
    if finished:
        cluster.run_pipeline()
    cluster.apply_resource("ClusterTree", suspend=True)
    assert evaluate_health(cluster.objects["ClusterTree", "web"])[0] == "Suspended"
    cluster.apply_resource("ClusterTree", suspend=False)
    assert evaluate_health(cluster.objects["ClusterTree", "web"])[0] == (
        "Healthy" if finished else "Progressing"
    )
