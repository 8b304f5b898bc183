"""The conditions and retries that result from each failure of a pod, a workload or a spec."""

import pytest

from idsoperator.objects.metadata import RETRY_ANNOTATION
from idsoperator.planning.retries import MAX_ATTEMPTS
from idsoperator.planning.workload_status import MAX_EVICTIONS
from tests.operator.fake_cluster import (
    PERMANENT_FAILURE,
    RETRYABLE_FAILURE,
    STORAGE,
    FakeCluster,
    get_pod_template,
)

UNSCHEDULABLE_CONDITIONS = [
    {"type": "PodScheduled", "reason": "Unschedulable", "message": "Insufficient cpu"}
]
PREEMPTED_CONDITIONS = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
SIGTERM_STATE = {"terminated": {"exitCode": 143, "reason": "Error"}}


def assert_blocked(cluster, reason, expected_text):
    """Assert that `reason` is reported immediately, is Stalled after 300 s, and clears with its cause."""
    cluster.reconcile_until_stable()
    assert cluster.get_condition("Detector")[:2] == ("Reconciling", reason)
    assert (cluster.events[-1]["type"], cluster.events[-1]["reason"]) == ("Warning", reason)
    cluster.reconcile_until_stable(seconds=300)
    assert cluster.get_condition("Detector")[:2] == ("Stalled", reason)
    assert expected_text in cluster.get_condition("Detector")[2]
    cluster.run_pipeline()
    assert cluster.is_all_ready()


def assert_stalled(cluster, reason, expected_text):
    """Assert that `reason` is Stalled immediately, and that the failed workload is retained for its logs."""
    failed_workloads = cluster.get_workloads()
    for seconds in (0, 86_400):
        cluster.reconcile_until_stable(seconds)
        assert (
            cluster.get_condition("Detector")[:2] == ("Stalled", reason)
            and cluster.get_workloads() == failed_workloads
        )
    assert (
        expected_text in cluster.get_condition("Detector")[2]
        and RETRY_ANNOTATION in cluster.get_condition("Detector")[2]
    )


def test_image_pull_failure_reports_bad_image(cluster):
    cluster.start_pod(*cluster.get_workloads(), {"waiting": {"reason": "ImagePullBackOff"}})
    assert_blocked(cluster, "BadImage", "spark:1. Ask an administrator")


def test_missing_secret_reports_required_keys(cluster):
    waiting_state = {"reason": "CreateContainerConfigError", "message": 'secret "store" not found'}
    cluster.start_pod(*cluster.get_workloads(), {"waiting": waiting_state})
    assert_blocked(cluster, "MissingSecret", "AWS_ACCESS_KEY_ID in store")


def test_unschedulable_gpu_pod_reports_gpu_hint(cluster):
    cluster.apply_resource("ClusterTree", modelTemplate={"gpus": 1})
    cluster.run_pipeline(stop_stage="model")
    cluster.start_pod(*cluster.get_workloads(), {}, conditions=UNSCHEDULABLE_CONDITIONS)
    assert_blocked(cluster, "Unschedulable", "free GPU, or set gpus to 0")


def test_pod_pending_past_start_grace_reports_cannot_start(cluster):
    cluster.start_pod(*cluster.get_workloads(), {"waiting": {"reason": "ContainerCreating"}})
    cluster.reconcile_until_stable(seconds=599)
    assert cluster.get_condition("IDSDataset")[1] == "Starting"
    cluster.reconcile_until_stable(seconds=1)
    assert_blocked(cluster, "CannotStart", "kubectl describe pod")


def test_spark_driver_without_executors_reports_no_pod(cluster):
    (application,) = cluster.get_workloads()
    cluster.start_pod(application, {"running": {}})
    application["status"] = {"executorState": {"web-exec-1": "COMPLETED"}}
    cluster.reconcile_until_stable(600)
    assert cluster.get_condition("IDSDataset")[1] == "Running"
    application["status"] = {}
    cluster.reconcile_until_stable()
    assert_blocked(cluster, "NoPod", "no executor")


def test_rejected_credentials_stall_until_secret_ref_changes(cluster):
    error = "s3://acme/ids: the server refused the signature; check AWS_SECRET_ACCESS_KEY"
    cluster.terminate_workload(*cluster.get_workloads(), {"error": error, "retryable": False}, code=3)
    assert_stalled(cluster, "Failed", error)
    cluster.apply_resource("IDSDataset", storage=STORAGE | {"secretRef": {"name": "right"}})
    assert cluster.get_condition("IDSDataset")[1] == "Starting"


def test_truncated_input_file_stalls_with_pod_error(cluster):
    cluster.terminate_workload(*cluster.get_workloads(), PERMANENT_FAILURE, code=3)
    assert_stalled(cluster, "Failed", "a.pcap: truncated at byte 90")


@pytest.mark.parametrize("engine", ["spark", "local"])
def test_exceeded_deadline_stalls_until_deadline_changes(cluster, engine):
    assert get_pod_template(*cluster.get_workloads())["spec"]["activeDeadlineSeconds"] == 86_400
    cluster.apply_resource("IDSDataset", engine=engine, deadline=60)
    # The workload itself has no status, as when the Spark Operator is down.
    cluster.start_pod(*cluster.get_workloads(), SIGTERM_STATE, reason="DeadlineExceeded")
    assert_stalled(cluster, "DeadlineExceeded", "after 60 s. Raise the deadline")
    cluster.apply_resource("IDSDataset", engine=engine, deadline=600)
    assert cluster.get_condition("IDSDataset")[1] == "Starting"


def test_evicted_job_pod_does_not_replace_the_job(cluster):
    cluster.run_pipeline(stop_stage="model")
    (job,) = cluster.get_workloads()
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    assert job["spec"]["podFailurePolicy"]["rules"] == [rule]
    cluster.start_pod(job, SIGTERM_STATE, conditions=PREEMPTED_CONDITIONS)
    cluster.reconcile_until_stable(seconds=30)
    assert cluster.get_workloads() == [job]
    assert_blocked(cluster, "Evicted", "PreemptionByScheduler")


@pytest.mark.parametrize("pod_exists", [True, False], ids=["pod exists", "pod deleted"])
def test_evicted_spark_driver_restarts_immediately_without_counting_an_attempt(cluster, pod_exists):
    def evict_driver():
        """Evict the driver, and return True if the SparkApplication was replaced."""
        (application,) = cluster.get_workloads()
        if pod_exists:
            cluster.start_pod(application, SIGTERM_STATE, conditions=PREEMPTED_CONDITIONS)
        else:
            state = {"state": "FAILED", "errorMessage": "driver pod not found"}
            application["status"] = {"applicationState": state}
        cluster.reconcile_until_stable()
        return application not in cluster.get_workloads()

    assert [evict_driver() for _ in range(MAX_EVICTIONS + 1)] == [True] * MAX_EVICTIONS + [False]
    assert f"Attempt 1 of {MAX_ATTEMPTS}" in cluster.get_condition("IDSDataset")[2]
    assert "Evicted" in [event["reason"] for event in cluster.events]


def test_retry_rejected_by_quota_preserves_attempt_count(cluster):
    cluster.terminate_workload(*cluster.get_workloads(), RETRYABLE_FAILURE, code=1)
    cluster.over_quota_kinds = {"SparkApplication"}
    cluster.reconcile_until_stable(seconds=15)
    cluster.over_quota_kinds = set()
    cluster.reconcile_until_stable()
    cluster.terminate_workload(*cluster.get_workloads(), RETRYABLE_FAILURE, code=1)
    assert f"Attempt 2 of {MAX_ATTEMPTS}" in cluster.get_condition("IDSDataset")[2]


def test_unschedulable_model_is_queued_while_another_job_runs(cluster):
    for _ in ("dataset", "tree", "root"):
        cluster.complete_workload(*cluster.get_workloads())
    running_job, pending_job = cluster.get_workloads()
    cluster.start_pod(running_job, {"running": {}})
    cluster.start_pod(pending_job, {}, conditions=UNSCHEDULABLE_CONDITIONS)
    cluster.reconcile_until_stable()
    cluster.reconcile_until_stable(seconds=3600)
    assert cluster.get_condition("ClusterModel", "web-node-1-0")[:2] == ("Reconciling", "Queued")
    cluster.complete_workload(running_job)
    assert cluster.get_condition("ClusterTree")[1] == "Unschedulable"


def test_retryable_failure_backs_off_and_stalls_after_max_attempts(cluster):
    for _ in range(MAX_ATTEMPTS - 1):
        (failed_workload,) = cluster.get_workloads()
        cluster.terminate_workload(failed_workload, RETRYABLE_FAILURE, code=1)
        assert cluster.get_condition("IDSDataset")[1] == "Retrying" and cluster.get_workloads() == [
            failed_workload
        ]
        cluster.reconcile_until_stable(seconds=300)
        assert failed_workload not in cluster.get_workloads()
    cluster.terminate_workload(*cluster.get_workloads(), RETRYABLE_FAILURE, code=1)
    cluster.reconcile_until_stable(seconds=86_400)
    condition, _, message = cluster.get_condition("IDSDataset")
    assert condition == "Stalled" and "no response" in message

    cluster.remove_object(*cluster.get_workloads())
    cluster.reconcile_until_stable()
    assert cluster.get_condition("IDSDataset")[1] == "Starting"


def test_oom_killed_container_is_not_retried_while_pod_phase_is_running(cluster):
    pod = cluster.start_pod(
        *cluster.get_workloads(), {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    )
    pod["status"]["phase"] = "Running"  # The kubelet reports the container first.
    cluster.reconcile_until_stable()
    assert cluster.get_condition("IDSDataset")[1] == "Running"


def test_oom_kill_stalls_until_memory_is_raised(cluster):
    cluster.terminate_workload(*cluster.get_workloads(), "", code=137, reason="OOMKilled")
    assert_stalled(cluster, "OutOfMemory", "Raise the memory")
    cluster.apply_resource("IDSDataset", spark={"memory": "8Gi"})
    assert cluster.get_condition("IDSDataset")[1] == "Starting"


def test_workload_that_fails_without_a_pod_is_retried(cluster):
    (application,) = cluster.get_workloads()
    application["status"] = {"applicationState": {"state": "FAILED", "errorMessage": "pods is forbidden"}}
    cluster.reconcile_until_stable()
    assert cluster.get_condition("IDSDataset")[1] == "Retrying"
    assert "pods is forbidden" in cluster.get_condition("IDSDataset")[2]


def test_missing_spark_operator_is_reported_in_dataset_condition():
    cluster = FakeCluster()
    cluster.unserved_kinds = {"SparkApplication"}
    cluster.apply_resource("IDSDataset")
    assert cluster.get_condition("IDSDataset")[1] == "NoSparkOperator" and not cluster.get_workloads()
    cluster.unserved_kinds = set()
    cluster.reconcile_until_stable()
    assert cluster.get_condition("IDSDataset")[1] == "Starting"
    cluster.reconcile_until_stable(seconds=60)
    assert "Is the Spark Operator running" in cluster.get_condition("IDSDataset")[2]


def test_quota_rejection_of_model_job_propagates_to_detector(cluster):
    cluster.over_quota_kinds = {"Job"}
    cluster.run_pipeline()
    _, reason, message = cluster.get_condition("Detector")
    assert reason == "Refused" and "ClusterModel web-node-root" in message and "exceeded quota" in message


def test_oom_killed_serving_pod_reports_out_of_memory(ready_cluster):
    (pod,), (deployment,) = ready_cluster.get_objects("Pod"), ready_cluster.get_objects("Deployment")
    last_state = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    pod["status"]["containerStatuses"][0] |= {
        "ready": False,
        "state": {"waiting": {}},
        "lastState": last_state,
    }
    deployment["status"]["availableReplicas"] = 0
    ready_cluster.reconcile_until_stable()
    assert ready_cluster.get_condition("Detector")[
        1
    ] == "OutOfMemory" and "serving" not in ready_cluster.get_status("Detector")


@pytest.mark.parametrize(
    ("stage", "summary_fields"),
    [
        ("dataset", {"artifact": "../other-tenant/manifest.json"}),
        ("dataset", {"artifact": f"models/{'0' * 16}/manifest-{'0' * 16}.json"}),
        ("dataset", {"artifact": None}),
        ("dataset", {"rows": 2**64}),
        ("dataset", {"image": "other"}),
        ("tree", {"modelNodes": []}),
        ("tree", {"modelNodes": ["root", "1", "1"]}),
        ("tree", {"modelNodes": ["root", "../x"]}),
        ("model", {"validationLoss": float("nan")}),
    ],
)
def test_invalid_summary_is_not_stored_and_stalls_pipeline(cluster, stage, summary_fields):
    cluster.run_pipeline(stop_stage=stage)
    (workload,) = cluster.get_workloads()
    cluster.complete_workload(workload, **summary_fields)
    owner = workload["metadata"]["ownerReferences"][0]
    assert "summary" not in cluster.get_status(owner["kind"], owner["name"])
    assert cluster.get_condition("Detector")[:2] == ("Stalled", "BadResult") and cluster.get_workloads() == [
        workload
    ]


@pytest.mark.parametrize(
    ("kind", "spec_change", "expected_text"),
    [
        ("IDSDataset", {"storage": STORAGE | {"url": "/tmp/store"}}, "spec.storage.url"),
        ("IDSDataset", {"sources": [{"url": "file:///var/run/secrets"}]}, "spec.sources.0.url"),
        ("IDSDataset", {"sources": [{"url": f"s3://a/{'x' * 500}"}] * 256}, "longer than"),
        ("IDSDataset", {"spark": {"memory": "512Mi"}}, "spec.spark.memory"),
        ("Detector", {"sinks": [{"url": "alerts"}]}, "spec.sinks.0.url"),
        ("Detector", {"inputs": [{"url": "https://example.org/a"}]}, "spec.inputs.0.url: only a sink"),
        ("IDSDataset", {"sources": [{"url": "HTTP://example.org/a"}]}, "spec.sources.0.url: only a sink"),
    ],
)
def test_spec_that_cannot_run_in_a_pod_reports_invalid_spec(kind, spec_change, expected_text):
    cluster = FakeCluster()
    cluster.apply_resource(kind, **spec_change)
    condition, reason, message = cluster.get_condition(kind)
    assert (condition, reason) == ("Stalled", "InvalidSpec") and expected_text in message
    assert not cluster.get_workloads()
