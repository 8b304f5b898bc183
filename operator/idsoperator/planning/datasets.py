"""Plans an IDSDataset: a build after a spec change, and a scan for new files on a schedule or on request.

The last artifact remains current during a scan. Dependent workloads continue, and are repeated only if the
scan produces a different artifact.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from idscore.api.schedule import get_next_scheduled_time
from idscore.api.stage_request import StageRequest
from idsoperator.objects.metadata import RESCAN_ANNOTATION, compute_digest, get_annotation
from idsoperator.objects.workloads import WorkloadSpec
from idsoperator.planning.conditions import BLOCKED_TIMEOUT, ResourcePhase, ResourceState
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.resource_plan import (
    CurrentArtifact,
    ResourcePlan,
    create_attempt_planner,
    is_up_to_date,
    plan_build,
    report_parent_not_ready,
)
from idsoperator.planning.retention import GC_DEBOUNCE, is_awaiting_gc
from idsoperator.planning.trees_and_models import DatasetPlan, build_data_parallel_spec


def plan_dataset(snapshot: NamespaceSnapshot, dataset: DatasetPlan, dependents: list[ResourcePlan]) -> None:
    """Plan the dataset's build or its running or requested scan. Call this before planning `dependents`."""
    if not dataset.spec:
        return
    workload_spec = _build_workload_spec(snapshot, dataset)
    planner = create_attempt_planner(snapshot, dataset, workload_spec, _compute_scan_key(dataset))
    is_scanning = bool(planner.get_latest_workload()) or _is_rescan_requested(dataset)
    _plan_dataset_build(snapshot, dataset, force=is_scanning)
    if dataset.artifact and dataset.state.phase is ResourcePhase.WORKING:
        message = f"Waiting for {dataset.display_name} to scan for new files."
        waiting_state = ResourceState(ResourcePhase.WORKING, "Waiting", message)
        for resource in dependents:
            resource.blocked_by = resource.blocked_by or waiting_state


def plan_scans(snapshot: NamespaceSnapshot, dataset: DatasetPlan, dependents: list[ResourcePlan]) -> None:
    """Plan the scheduled scan. Call this after planning `dependents`: a scan waits until they are idle."""
    dataset.update_status(next_scan=None)
    if dataset.spec and dataset.spec.schedule and not dataset.spec.suspend:
        _apply_schedule(snapshot, dataset, dataset.spec.schedule, dependents)
    if dataset.state.phase > ResourcePhase.WORKING or _is_rescan_requested(dataset):
        for resource in dependents:
            if resource.state.phase is ResourcePhase.READY:
                report_parent_not_ready(resource, dataset, dataset.display_name)


def _apply_schedule(
    snapshot: NamespaceSnapshot, dataset: DatasetPlan, schedule: str, dependents: list[ResourcePlan]
) -> None:
    has_failed = dataset.state.phase is ResourcePhase.STALLED
    if not (has_failed or dataset.state.phase is ResourcePhase.READY):
        return
    # Any number of missed scheduled times results in a single scan.
    last_scan_time = _get_workload_creation_time(dataset) if has_failed else dataset.status.last_scan
    due_time = get_next_scheduled_time(schedule, last_scan_time) if last_scan_time else snapshot.now
    dataset.update_status(next_scan=due_time)
    if due_time > snapshot.now:
        dataset.requeue_time = due_time
    elif any(_is_busy(resource, snapshot.now) for resource in dependents):
        return
    elif has_failed:
        dataset.workloads = []
        dataset.state = ResourceState(ResourcePhase.WORKING, "Starting", "Retrying at the scheduled time.")
    elif is_awaiting_gc([dataset, *dependents], snapshot.now):
        dataset.requeue_time = snapshot.now + GC_DEBOUNCE
    elif not dataset.workloads:  # Otherwise a workload has just finished, and its summary is not yet stored.
        _plan_dataset_build(snapshot, dataset, force=True)


def _is_busy(resource: ResourcePlan, now: datetime) -> bool:
    """Return True if `resource` is working, or has been blocked for less than BLOCKED_TIMEOUT."""
    if resource.state.phase is ResourcePhase.BLOCKED:
        return now - (resource.status.blocked_since or now) < BLOCKED_TIMEOUT
    return resource.state.phase is ResourcePhase.WORKING


def _plan_dataset_build(snapshot: NamespaceSnapshot, dataset: DatasetPlan, force: bool) -> None:
    workload_spec, status = _build_workload_spec(snapshot, dataset), dataset.status
    if plan_build(snapshot, dataset, workload_spec, _compute_scan_key(dataset), force):
        # lastScan determines the name of the next scan's workload, so it must increase strictly.
        creation_time = _get_workload_creation_time(dataset)
        min_scan_time = status.last_scan + timedelta(seconds=1) if status.last_scan else creation_time
        rescan_value = get_annotation(dataset.body, RESCAN_ANNOTATION)
        dataset.update_status(
            last_scan=max(creation_time, min_scan_time),
            rescan_key=rescan_value and compute_digest(rescan_value),
        )
    elif is_up_to_date(dataset, workload_spec):
        assert status.summary and status.summary.artifact
        dataset.artifact = CurrentArtifact(status.summary.artifact, workload_spec.request.storage)
        if dataset.state.reason in {"Starting", "Running"}:
            dataset.state = replace(dataset.state, reason="Scanning")


def _build_workload_spec(snapshot: NamespaceSnapshot, dataset: DatasetPlan) -> WorkloadSpec:
    spec = dataset.spec
    assert spec
    request = StageRequest(storage=spec.storage, dataset=spec, engine=spec.engine)
    return build_data_parallel_spec(snapshot, request, spec)


def _is_rescan_requested(dataset: DatasetPlan) -> bool:
    rescan_value = get_annotation(dataset.body, RESCAN_ANNOTATION)
    return bool(rescan_value) and compute_digest(rescan_value) != dataset.status.rescan_key


def _compute_scan_key(dataset: DatasetPlan) -> str:
    last_scan_time, rescan_value = dataset.status.last_scan, get_annotation(dataset.body, RESCAN_ANNOTATION)
    return compute_digest([last_scan_time and last_scan_time.timestamp(), rescan_value])


def _get_workload_creation_time(dataset: DatasetPlan) -> datetime:
    return datetime.fromisoformat(dataset.workloads[-1]["metadata"]["creationTimestamp"])
