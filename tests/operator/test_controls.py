"""spec.suspend, the retry annotation, pod placement and tenant limits."""

import pytest

from idsoperator.limits import LIMIT_PREFIX
from idsoperator.objects.metadata import RETRY_ANNOTATION
from idsoperator.planning.retries import MAX_ATTEMPTS
from tests.operator.fake_cluster import (
    ALL_STAGES,
    PERMANENT_FAILURE,
    RETRYABLE_FAILURE,
    SPECS,
    get_pod_template,
    get_stage_request,
)

POOL_TOLERATION = {"key": "pool", "operator": "Equal", "value": "training"}


def set_limits(cluster, **limits):
    """Replace the namespace's limit annotations with `limits`, then reconcile."""
    cluster.namespace["metadata"]["annotations"] = {LIMIT_PREFIX + name: limits[name] for name in limits}
    cluster.reconcile_until_stable()


def test_local_engine_runs_pipeline_without_spark_operator(cluster):
    cluster.apply_resource("IDSDataset", engine="local", resources={"memory": "512Mi"})
    cluster.apply_resource("ClusterTree", engine="local")
    cluster.unserved_kinds = {"SparkApplication"}
    (job,) = cluster.get_workloads()
    (container,) = get_pod_template(job)["spec"]["containers"]
    assert (job["kind"], get_stage_request(job)["engine"], container["image"]) == (
        "Job",
        "local",
        "service:1",
    )
    assert container["resources"]["limits"] == {"memory": "512Mi"}
    assert cluster.run_pipeline() == ALL_STAGES and cluster.is_all_ready()


@pytest.mark.parametrize("kind", SPECS)
def test_suspending_up_to_date_resource_writes_only_status(ready_cluster, kind):
    ready_cluster.writes.clear()
    ready_cluster.apply_resource(kind, suspend=True)
    assert ready_cluster.get_condition(kind)[:2] == ("Ready", "Suspended") and ready_cluster.is_all_ready()
    assert {verb for verb, _ in ready_cluster.writes} == {"status"}


@pytest.mark.parametrize(
    ("kind", "spec_change", "expected_stages"),
    [
        ("IDSDataset", {"seed": 1}, ALL_STAGES),
        ("ClusterTree", {"seed": 1}, ALL_STAGES[1:]),
        ("ClusterTree", {"modelTemplate": {"seed": 1}}, ALL_STAGES[2:]),
        ("Detector", {"seed": 1}, ["detector"]),
        ("Detector", {"sinks": [{"url": "-"}]}, []),
        ("Detector", {"inputs": []}, []),
    ],
)
def test_suspend_defers_spec_change_while_detector_keeps_serving(
    ready_cluster, kind, spec_change, expected_stages
):
    ready_cluster.writes.clear()
    ready_cluster.apply_resource(kind, suspend=True, **spec_change)
    ready_cluster.reconcile_until_stable(seconds=86_400)
    assert {verb for verb, _ in ready_cluster.writes} == {"status"}
    assert (
        ready_cluster.get_condition(kind)[:2]
        == ready_cluster.get_condition("Detector")[:2]
        == ("Reconciling", "Suspended")
    )
    assert (
        f"{kind} web" in ready_cluster.get_condition("Detector")[2]
        and ready_cluster.get_status("Detector")["serving"]
    )
    ready_cluster.apply_resource(kind, **spec_change)
    assert ready_cluster.run_pipeline() == expected_stages and ready_cluster.is_all_ready()


def test_suspend_lets_running_build_finish_without_promotion(ready_cluster):
    serving_version = ready_cluster.get_status("Detector")["serving"]
    ready_cluster.apply_resource("Detector", seed=1)
    ready_cluster.apply_resource("Detector", seed=1, suspend=True)
    assert ready_cluster.run_pipeline() == ["detector"]
    assert ready_cluster.get_condition("Detector")[:2] == ("Reconciling", "Suspended")
    assert ready_cluster.get_status("Detector")["history"][0]["version"] == serving_version
    ready_cluster.apply_resource("Detector", seed=1)
    assert (
        ready_cluster.run_pipeline() == []
        and ready_cluster.get_status("Detector")["serving"] != serving_version
    )


def test_suspended_tree_starts_no_model_job(cluster):
    cluster.run_pipeline(stop_stage="model")
    cluster.apply_resource("ClusterTree", suspend=True)
    cluster.terminate_workload(*cluster.get_workloads(), RETRYABLE_FAILURE, code=1)
    failed_workloads = cluster.get_workloads()
    cluster.reconcile_until_stable(seconds=3600)
    assert (
        cluster.get_workloads() == failed_workloads
        and cluster.get_condition("ClusterModel", "web-node-root")[1] == "Suspended"
    )


def test_tree_update_preserves_suspend_on_its_model(ready_cluster):
    ready_cluster.objects["ClusterModel", "web-node-1"]["spec"]["suspend"] = True
    ready_cluster.apply_resource("ClusterTree", modelTemplate={"seed": 1})
    assert ready_cluster.run_pipeline() == ["model", "model"]
    assert "ClusterModel web-node-1" in ready_cluster.get_condition("Detector")[2]


def test_new_retry_annotation_value_resets_attempt_count(cluster):
    for value in ("a", "b"):
        cluster.terminate_workload(*cluster.get_workloads(), PERMANENT_FAILURE, code=3)
        cluster.reconcile_until_stable(seconds=3600)
        assert f"idsdataset/web {RETRY_ANNOTATION}=" in cluster.get_condition("Detector")[2]
        cluster.annotate_resource("IDSDataset", RETRY_ANNOTATION, value)
        assert cluster.get_condition("IDSDataset")[1] == "Starting"
    cluster.terminate_workload(*cluster.get_workloads(), RETRYABLE_FAILURE, code=1)
    assert f"Attempt 1 of {MAX_ATTEMPTS}" in cluster.get_condition("IDSDataset")[2]


def test_tree_retry_annotation_restarts_only_failed_models(cluster):
    for _ in ("dataset", "tree", "root"):
        cluster.complete_workload(*cluster.get_workloads())
    failed_job, running_job = cluster.get_workloads()
    cluster.terminate_workload(failed_job, PERMANENT_FAILURE, code=3)
    cluster.annotate_resource("ClusterTree", RETRY_ANNOTATION, "a")
    assert running_job in cluster.get_workloads() and failed_job not in cluster.get_workloads()
    assert cluster.run_pipeline() == ALL_STAGES[3:]


def test_training_jobs_are_queued_above_parallel_training_limit(cluster):
    set_limits(cluster, parallelTraining="2")
    cluster.complete_workload(*cluster.get_workloads())
    cluster.complete_workload(*cluster.get_workloads(), modelNodes=["root", *"01234"])
    cluster.complete_workload(*cluster.get_workloads())
    cluster.reconcile_until_stable(seconds=30)
    assert cluster.get_condition("ClusterModel", "web-node-4")[:2] == ("Reconciling", "Queued")
    cluster.terminate_workload(cluster.get_workloads()[0], PERMANENT_FAILURE, code=3)
    job_counts = []
    while jobs := [job for job in cluster.get_workloads() if "status" not in job]:
        job_counts.append(len(jobs))
        cluster.complete_workload(jobs[0])
    assert job_counts == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("kind", "spec_change", "limit_name", "raised_limit"),
    [
        ("IDSDataset", {"spark": {"executors": 17}}, "maxExecutors", "17"),
        ("IDSDataset", {"engine": "local", "resources": {"cpu": "16001m"}}, "maxCpu", "17"),
        ("ClusterTree", {"spark": {"memory": "65Gi"}}, "maxMemory", "65Gi"),
        ("ClusterTree", {"modelTemplate": {"resources": {"cpu": "32"}}}, "maxCpu", "32"),
        ("ClusterTree", {"modelTemplate": {"gpus": 1}}, "maxGpus", "1"),
        ("ClusterTree", {"modelTemplate": {"tolerations": [POOL_TOLERATION]}}, "tolerationKeys", "pool"),
        ("Detector", {"http": {"replicas": 9}}, "maxReplicas", "9"),
        ("Detector", {"resources": {"memory": "65537Mi"}}, "maxMemory", "65Gi"),
    ],
)
def test_spec_over_limit_stalls_until_limit_is_raised(cluster, kind, spec_change, limit_name, raised_limit):
    set_limits(cluster, maxGpus="0")
    cluster.apply_resource(kind, **spec_change)
    cluster.run_pipeline()
    condition, reason, message = cluster.get_condition(kind)
    assert (condition, reason) == ("Stalled", "OverLimit") and "summary" not in cluster.get_status(kind)
    assert f"administrator to set the annotation {LIMIT_PREFIX}{limit_name}" in message
    set_limits(cluster, **{limit_name: raised_limit})
    cluster.run_pipeline()
    assert cluster.is_all_ready()


def test_training_pod_uses_node_selector_and_tolerations_of_model_template(cluster):
    set_limits(cluster, tolerationKeys="pool")
    placement = {"nodeSelector": {"example.org/pool": "a"}, "tolerations": [POOL_TOLERATION]}
    cluster.apply_resource("ClusterTree", modelTemplate=placement | {"gpus": 1})
    cluster.run_pipeline(stop_stage="model")
    pod_spec = get_pod_template(*cluster.get_workloads())["spec"]
    assert pod_spec["nodeSelector"] == placement["nodeSelector"]
    assert [toleration["key"] for toleration in pod_spec["tolerations"]] == ["pool", "nvidia.com/gpu"]


@pytest.mark.parametrize("toleration", [{"operator": "Exists"}, {"key": "", "operator": "Exists"}])
def test_toleration_without_key_is_invalid_spec(cluster, toleration):
    cluster.apply_resource("ClusterTree", modelTemplate={"tolerations": [toleration]})
    assert cluster.get_condition("ClusterTree")[:2] == ("Stalled", "InvalidSpec")
