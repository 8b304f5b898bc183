"""Scheduled and requested scans of a dataset."""

from datetime import timedelta

import pytest

from idsoperator.objects.metadata import RESCAN_ANNOTATION
from idsoperator.reconcile import reconcile_namespace
from tests.operator.fake_cluster import ALL_STAGES, PERMANENT_FAILURE, get_stage

HOUR_SECONDS = 3600
HOURLY_SCHEDULE = {"schedule": "0 * * * *"}
NEW_DATASET_SUMMARY = {"artifact": f"datasets/{'1' * 16}/manifest-{'0' * 16}.json"}


@pytest.fixture
def scheduled_cluster(cluster):
    """A ready cluster whose dataset has an hourly schedule."""
    cluster.apply_resource("IDSDataset", **HOURLY_SCHEDULE)
    assert cluster.run_pipeline() == ALL_STAGES
    return cluster


def get_running_stages(cluster):
    return [get_stage(workload) for workload in cluster.get_workloads()]


def test_scheduled_dataset_requeues_at_next_scan_without_writes(scheduled_cluster):
    scheduled_cluster.writes.clear()
    scheduled_cluster.reconcile_until_stable(seconds=HOUR_SECONDS - 40)
    assert (
        reconcile_namespace(
            scheduled_cluster, scheduled_cluster.config, "acme", lambda: scheduled_cluster.now
        )
        == 40
    )
    assert (
        scheduled_cluster.writes == []
        and scheduled_cluster.get_status("IDSDataset")["nextScan"] == "2030-01-01T01:00:00Z"
    )


def test_scan_without_new_files_does_not_modify_dependents(scheduled_cluster):
    scheduled_cluster.writes.clear()
    for _ in range(2):
        scheduled_cluster.reconcile_until_stable(seconds=HOUR_SECONDS)
        assert scheduled_cluster.get_condition("IDSDataset")[:2] == ("Reconciling", "Scanning")
        assert scheduled_cluster.run_pipeline() == ["dataset"] and scheduled_cluster.is_all_ready()
    assert {body["kind"] for _, body in scheduled_cluster.writes} == {"IDSDataset", "SparkApplication"}


def test_scan_with_new_files_rebuilds_dependents(scheduled_cluster):
    scheduled_cluster.reconcile_until_stable(seconds=HOUR_SECONDS)
    scheduled_cluster.complete_workload(*scheduled_cluster.get_workloads(), **NEW_DATASET_SUMMARY)
    assert scheduled_cluster.run_pipeline() == ALL_STAGES[1:] and scheduled_cluster.is_all_ready()


def test_missed_scheduled_times_result_in_one_scan(scheduled_cluster):
    scheduled_cluster.reconcile_until_stable(seconds=100 * HOUR_SECONDS + 5)
    assert scheduled_cluster.run_pipeline() == ["dataset"]


def test_scheduled_scan_waits_until_running_stages_finish(cluster):
    cluster.apply_resource("IDSDataset", **HOURLY_SCHEDULE)
    stages = []
    for _ in ALL_STAGES:
        workloads = cluster.get_workloads()
        for workload in workloads:
            cluster.start_pod(workload, {"running": {}})
        cluster.reconcile_until_stable(seconds=2 * HOUR_SECONDS)
        assert cluster.get_workloads() == workloads
        stages.append(get_stage(workloads[0]))
        cluster.complete_workload(workloads[0])
    assert stages == ALL_STAGES
    cluster.complete_rollouts()
    assert cluster.run_pipeline() == ["dataset"]


def test_dependent_stage_does_not_start_during_scan(scheduled_cluster):
    scheduled_cluster.reconcile_until_stable(seconds=HOUR_SECONDS)
    scheduled_cluster.apply_resource("Detector", seed=1)
    assert get_running_stages(scheduled_cluster) == ["dataset"] and scheduled_cluster.get_condition(
        "Detector"
    )[:2] == (
        "Reconciling",
        "Waiting",
    )
    assert scheduled_cluster.run_pipeline() == ["dataset", "detector"]


def test_failed_scan_stalls_dependents_and_is_retried_at_next_scheduled_time(scheduled_cluster):
    scheduled_cluster.reconcile_until_stable(seconds=HOUR_SECONDS)
    scheduled_cluster.terminate_workload(*scheduled_cluster.get_workloads(), PERMANENT_FAILURE, code=3)
    scheduled_cluster.reconcile_until_stable(seconds=HOUR_SECONDS - 1)
    assert (
        scheduled_cluster.get_condition("Detector")[:2] == ("Stalled", "Failed")
        and scheduled_cluster.get_status("Detector")["serving"]
    )
    scheduled_cluster.reconcile_until_stable(seconds=1)
    assert scheduled_cluster.run_pipeline() == ["dataset"] and scheduled_cluster.is_all_ready()


def test_suspended_dataset_skips_scheduled_scans(scheduled_cluster):
    scheduled_cluster.apply_resource("IDSDataset", suspend=True, **HOURLY_SCHEDULE)
    scheduled_cluster.reconcile_until_stable(seconds=5 * HOUR_SECONDS)
    assert (
        scheduled_cluster.is_all_ready()
        and not get_running_stages(scheduled_cluster)
        and "nextScan" not in scheduled_cluster.get_status("IDSDataset")
    )
    scheduled_cluster.apply_resource("IDSDataset", **HOURLY_SCHEDULE)
    assert scheduled_cluster.run_pipeline() == ["dataset"]


def test_requested_rescan_does_not_cancel_dependent_workload(cluster):
    cluster.run_pipeline(stop_stage="tree")
    (tree_workload,) = cluster.get_workloads()
    cluster.now += timedelta(seconds=5)
    cluster.annotate_resource("IDSDataset", RESCAN_ANNOTATION, "monday")
    assert get_running_stages(cluster) == ["tree", "dataset"]
    cluster.complete_workload(cluster.get_workloads()[1])
    assert cluster.get_workloads() == [tree_workload]


def test_dependents_are_not_ready_during_requested_rescan(ready_cluster):
    ready_cluster.annotate_resource("IDSDataset", RESCAN_ANNOTATION, "monday")
    assert ready_cluster.get_condition("Detector")[:2] == ("Reconciling", "Waiting")


@pytest.mark.parametrize("schedule", ["61 * * * *", "0 0 30 2 *", "* * * * * *", "@daily"])
def test_invalid_schedule_reports_invalid_spec(cluster, schedule):
    cluster.apply_resource("IDSDataset", schedule=schedule)
    _, reason, message = cluster.get_condition("IDSDataset")
    assert reason == "InvalidSpec" and "spec.schedule" in message
