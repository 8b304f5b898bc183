"""Reconciles with a failing API server or planner, requeue delays, and the resource metric."""

from datetime import timedelta

import pytest

from idsoperator import metrics
from idsoperator.api_client import NO_RESPONSE, ApiError, ListTooLargeError
from idsoperator.reconcile import IDLE_RESYNC_SECONDS, TRANSIENT_FAILURE_TIMEOUT, reconcile_namespace


def reconcile_once(cluster, transient_failures=None):
    return reconcile_namespace(cluster, cluster.config, "acme", lambda: cluster.now, transient_failures)


def inject_create_error(cluster, code, is_applied=False):
    """Remove the workload, and make creates fail with status `code`, after storing it if `is_applied`."""
    (workload,) = cluster.get_workloads()
    cluster.remove_object(workload)
    original_create = cluster.create

    def create_with_error(body):
        if is_applied or body["kind"] == "Event":
            original_create(body)
        if body["kind"] != "Event":
            raise ApiError(code, "failed calling webhook")

    cluster.create = create_with_error


@pytest.mark.parametrize("code", [NO_RESPONSE, 401, 429, 500, 503])
def test_transient_create_error_is_reported_as_refused_only_after_timeout(cluster, code):
    inject_create_error(cluster, code)
    transient_failures = {}
    reconcile_once(cluster, transient_failures)
    assert cluster.get_condition("IDSDataset")[:2] == ("Reconciling", "Starting")
    cluster.now += TRANSIENT_FAILURE_TIMEOUT
    reconcile_once(cluster, transient_failures)
    _, reason, message = cluster.get_condition("IDSDataset")
    assert reason == "Refused" and "failed calling webhook" in message
    del cluster.create
    reconcile_once(cluster, transient_failures)
    assert cluster.get_condition("IDSDataset")[1] == "Starting" and not transient_failures


def test_rbac_denial_is_transient_and_quota_denial_is_not():
    assert ApiError(403, 'jobs.batch is forbidden: User "a" cannot create resource "jobs"').is_transient
    assert not ApiError(403, 'jobs.batch "a" is forbidden: exceeded quota').is_transient


def test_create_conflict_with_object_of_same_owner_is_not_reported(cluster):
    inject_create_error(cluster, 409, is_applied=True)
    reconcile_once(cluster)
    assert cluster.get_condition("IDSDataset")[1] == "Starting"


def test_create_conflict_with_unmanaged_object_is_refused_immediately(cluster):
    inject_create_error(cluster, 409)
    reconcile_once(cluster)
    assert cluster.get_condition("IDSDataset")[1] == "Refused"


def test_oversized_list_creates_too_large_event(cluster):
    def raise_list_too_large(*_):
        raise ListTooLargeError("The list of pods exceeds 16 MiB.")

    cluster.list = raise_list_too_large
    with pytest.raises(ListTooLargeError):
        reconcile_once(cluster)
    assert cluster.events[-1]["reason"] == "TooLarge" and "list of pods" in cluster.events[-1]["message"]


def test_reconcile_requeues_at_next_scheduled_time(ready_cluster):
    assert reconcile_once(ready_cluster) == IDLE_RESYNC_SECONDS
    ready_cluster.apply_resource("IDSDataset", schedule="0 * * * *")
    ready_cluster.now += timedelta(minutes=59, seconds=18)
    assert reconcile_once(ready_cluster) == 42


def test_resource_metric_counts_by_kind_and_state(ready_cluster):
    (family,) = metrics.RESOURCES.collect()
    counts = {(sample.labels["kind"], sample.labels["state"]): sample.value for sample in family.samples}
    expected_counts = {"IDSDataset": 1, "ClusterTree": 1, "ClusterModel": 3, "Detector": 1}
    assert counts == {(kind, "Ready"): resource_count for kind, resource_count in expected_counts.items()}


def test_planner_exception_reports_operator_error_and_preserves_history(ready_cluster, monkeypatch):
    history = ready_cluster.get_status("Detector")["history"]
    with monkeypatch.context() as patch:
        patch.setattr("idsoperator.planning.plan.plan_tree", lambda *_: {}["not for the tenant"])
        for minutes, expected in [(0, "Reconciling"), (5, "Stalled")]:
            ready_cluster.now += timedelta(minutes=minutes)
            with pytest.raises(KeyError):
                reconcile_once(ready_cluster)
            condition, reason, message = ready_cluster.get_condition("Detector")
            assert (condition, reason) == (expected, "OperatorError")
        assert "KeyError" in message and "not for the tenant" not in message
        assert (ready_cluster.events[-1]["type"], ready_cluster.events[-1]["message"]) == ("Warning", message)
        ready_cluster.writes.clear()
        with pytest.raises(KeyError):
            reconcile_once(ready_cluster)
        assert not ready_cluster.writes
    ready_cluster.reconcile_until_stable()
    assert ready_cluster.is_all_ready() and not ready_cluster.get_workloads()
    assert ready_cluster.get_status("Detector")["history"] == history
