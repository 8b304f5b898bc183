"""Plans garbage collection (GC) of a store whose pipelines are idle and have superseded an artifact.

Each run writes a claim, <uid>.<time>, next to the artifact that it builds or reuses. A GC request lists
the owners whose earlier claims may be removed, and the artifacts that statuses still reference. The GC Job
modifies nothing else.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import ValidationError

from idscore.api.common import StorageSpec
from idscore.api.compute import PodResources
from idscore.api.retention import GarbageCollectionRequest, GarbageCollectionResult, RetentionStatus
from idscore.api.stage_request import StageRequest
from idsoperator.kinds import JOB, MODEL, POD, STAGE_KINDS, JsonObject
from idsoperator.limits import LIMIT_PREFIX, get_tenant_limits
from idsoperator.objects.metadata import (
    OWNER_LABEL,
    RUN_LABEL,
    build_child_name,
    compute_digest,
    get_artifact_owner_uid,
    get_label,
    is_deleted,
)
from idsoperator.objects.workloads import WorkloadSpec, build_workload
from idsoperator.planning.conditions import BLOCKED_TIMEOUT, ResourcePhase
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.pod_diagnostics import (
    DEADLINE_EXCEEDED,
    OUT_OF_MEMORY,
    diagnose_startup,
    diagnose_termination,
    get_terminated_state,
    is_pod_finished,
)
from idsoperator.planning.resource_plan import ResourcePlan
from idsoperator.planning.workload_status import (
    POD_GRACE_SECONDS,
    format_object_reference,
    get_terminal_status,
)

GC_DEBOUNCE = timedelta(minutes=1)
"""The delay from the last superseded artifact to GC, so that consecutive edits share one GC Job."""
MAX_SCAN_DELAY = timedelta(minutes=10)
WAITING_MESSAGE_PREFIX = "The sweep is waiting for"
GC_CPU = "100m"
GC_DEADLINE_SECONDS = 3600
GC_BACKOFF_LIMIT = 3


def plan_retention(snapshot: NamespaceSnapshot, resources: list[ResourcePlan]) -> None:
    """Update `status.retention` of the planned `resources`, and plan GC for each eligible store."""
    resources_by_store = defaultdict(list)
    for resource in resources:
        if storage := resource.status.storage:
            resources_by_store[storage.url.rstrip("/"), storage.endpoint].append(resource)
        stored_keys = _get_manifest_keys(resource.body.get("status", {}))[:2]
        if set(stored_keys) - set(_get_manifest_keys(resource.status.to_json_dict())[:2]):
            _update_retention_status(resource, pending_since=snapshot.now)
        retention = resource.status.retention
        if retention and (retention.message or "").startswith(WAITING_MESSAGE_PREFIX):
            _update_retention_status(resource, message=None)
    for store_resources in resources_by_store.values():
        if not (pending_resources := list(filter(_get_pending_time, store_resources))):
            continue
        pending_seconds = snapshot.now.timestamp() - max(map(_get_pending_time, pending_resources))
        if not (blocker := _find_gc_blocker(snapshot, store_resources, resources)):
            _plan_store_gc(snapshot, store_resources, resources)
        elif pending_seconds >= BLOCKED_TIMEOUT.total_seconds():
            _update_retention_status(pending_resources[0], message=f"{WAITING_MESSAGE_PREFIX} {blocker}.")


def is_awaiting_gc(pipeline: list[ResourcePlan], now: datetime) -> bool:
    """Return True if GC is pending, and `pipeline` was reconciling less than MAX_SCAN_DELAY ago.

    A scheduled scan is delayed in that case, so that a schedule that is always overdue cannot starve GC.
    """
    activity_times = [
        now if condition.status == "True" else condition.last_transition_time
        for resource in pipeline
        if resource.state.phase is not ResourcePhase.SUSPENDED  # Remains Reconciling indefinitely.
        for condition in resource.status.conditions
        if condition.type == "Reconciling"
    ]
    pending_time = max(map(_get_pending_time, pipeline))
    return bool(pending_time and activity_times) and now - max(activity_times) < MAX_SCAN_DELAY


def build_gc_request(
    statuses: list[JsonObject], owner_uids: Iterable[str], cutoff_time: int | None
) -> GarbageCollectionRequest:
    """Return a request to remove the claims of `owner_uids`, except for artifacts named in `statuses`.

    `cutoff_time`, in Unix seconds, limits the removal to earlier claims. The latest model, promoted or not,
    and the serving model also retain their lineage, which contains the rows that the gate reads.
    """
    current_keys = [key for status in statuses for key in _get_manifest_keys(status)[:2]]
    return GarbageCollectionRequest(
        owners=sorted(owner_uids),
        before=cutoff_time,
        keep=sorted({key.rpartition("/")[0] for status in statuses for key in _get_manifest_keys(status)}),
        lineages=sorted({key for key in current_keys if key.startswith(("trees/", "detectors/"))}),
    )


def plan_gc_job(
    snapshot: NamespaceSnapshot,
    job_owner: ResourcePlan,
    storage: StorageSpec,
    request: GarbageCollectionRequest,
    gc_key: object,
) -> GarbageCollectionResult | str | None:
    """Plan a Job of `job_owner` for `request`. Return its result, an error message, or None while it runs.

    `gc_key` is any JSON value. A change of it starts a new Job.
    """
    image = snapshot.config.images.service
    memory_quantity = get_tenant_limits(snapshot.namespace, snapshot.config).sweep_memory
    resources = PodResources(cpu=GC_CPU, memory=memory_quantity)
    inputs = [job_owner.uid, gc_key, request.keep, request.lineages, storage.to_json_dict()]
    digest = compute_digest([*inputs, image, resources.memory, job_owner.retry_annotations])
    name = build_child_name(job_owner.name, f"sweep-{digest[:8]}")
    workload_spec = WorkloadSpec(
        StageRequest(storage=storage, sweep=request),
        image,
        resources,
        deadline_seconds=GC_DEADLINE_SECONDS,
    )
    desired_job = build_workload(job_owner.body, name, workload_spec, snapshot.config)
    desired_job["spec"]["backoffLimit"] = GC_BACKOFF_LIMIT
    job_owner.workloads = [desired_job]
    if not (job := snapshot.get_object(JOB, name)):
        return snapshot.api_errors.get(job_owner.uid)
    owned_pods = snapshot.list_owned(POD, job_owner.body)
    pods = [pod for pod in owned_pods if get_label(pod, RUN_LABEL) == name and not is_deleted(pod)]
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
    return _inspect_gc_job(snapshot, job, pods, resources)


def _inspect_gc_job(
    snapshot: NamespaceSnapshot, job: JsonObject, pods: list[JsonObject], resources: PodResources
) -> GarbageCollectionResult | str | None:
    """Return the result of `job`, an error message, or None while it runs. `pods` is sorted newest first."""
    reference = format_object_reference(job)
    for pod in pods:
        if get_terminated_state(pod).get("exitCode") == 0:
            try:
                return GarbageCollectionResult.model_validate_json(
                    get_terminated_state(pod).get("message", "")
                )
            except ValidationError:
                return f"{reference} returned an invalid result. Do the images match the operator?"
    terminal_status = get_terminal_status(job)
    if terminal_status and (
        not terminal_status.succeeded
        or snapshot.get_elapsed_seconds(terminal_status.timestamp) >= POD_GRACE_SECONDS
    ):
        cause = _describe_gc_failure(pods[0], resources) if pods else "The Job returned no result."
        return f"{cause} (To retry, delete {reference}.)"
    age_seconds = snapshot.get_elapsed_seconds(job["metadata"]["creationTimestamp"])
    if not (pods or terminal_status) and age_seconds >= POD_GRACE_SECONDS:
        return f"{reference} has no pod. See `kubectl describe {reference}`."
    return next((problem.message for problem in map(diagnose_startup, pods) if problem), None)


def _describe_gc_failure(pod: JsonObject, resources: PodResources) -> str:
    """Return the error of a failed GC pod. Its hints differ from a stage's, as no spec configures it."""
    reason, failure = diagnose_termination(pod, get_terminated_state(pod))
    return {
        OUT_OF_MEMORY: f"The sweep ran out of memory at {resources.memory}. "
        f"Ask an administrator to raise the namespace's annotation {LIMIT_PREFIX}sweepMemory.",
        DEADLINE_EXCEEDED: f"The sweep was stopped after {GC_DEADLINE_SECONDS} s. "
        "The next sweep removes the remainder.",
    }.get(reason, failure.error)


def is_gc_job(workload_name: str | None) -> bool:
    """Return True if `workload_name` is the name of a garbage collection Job."""
    return bool(re.search(r"-sweep-[0-9a-f]{8}$", workload_name or ""))


def _get_manifest_keys(status: JsonObject) -> list[str]:
    """Return the manifest keys in `status`: the latest build's, then those of a Detector's history."""
    entries = [status.get("summary", {}), *status.get("history", [])]
    return [entry["artifact"] for entry in entries if "artifact" in entry]


def _get_pending_time(resource: ResourcePlan) -> float:
    """Return `status.retention.pendingSince` in Unix seconds, or 0 if no GC is pending."""
    retention = resource.status.retention
    return retention.pending_since.timestamp() if retention and retention.pending_since else 0


def _update_retention_status(resource: ResourcePlan, **fields: object) -> None:
    retention = (resource.status.retention or RetentionStatus()).model_copy(update=fields)
    resource.update_status(retention=retention if retention.to_json_dict() else None)


def _find_gc_blocker(
    snapshot: NamespaceSnapshot, store_resources: list[ResourcePlan], all_resources: list[ResourcePlan]
) -> str | None:
    """Describe a running stage, or a pod of an earlier run that may still write to the store, if any.

    A run that has been blocked for BLOCKED_TIMEOUT does not count. Like a run in another namespace, it may
    start at any time, but the GC Job retains its inputs and ignores its claims.
    """
    blocked_workload_names = set()
    for resource in store_resources:
        phase = resource.state.phase
        blocked_duration = snapshot.now - (resource.status.blocked_since or snapshot.now)
        if phase is ResourcePhase.BLOCKED and blocked_duration >= BLOCKED_TIMEOUT:
            blocked_workload_names |= {body["metadata"]["name"] for body in resource.workloads}
        elif phase is ResourcePhase.WORKING or (resource.workloads and phase is not ResourcePhase.STALLED):
            return f"{resource.display_name}, which uses the same storage"
    store_uids = {resource.uid for resource in store_resources}
    other_store_uids = {resource.uid for resource in all_resources} - store_uids
    for pod in snapshot.list_objects(POD):
        workload_name = get_label(pod, RUN_LABEL)
        is_ignored = (
            is_gc_job(workload_name)
            or workload_name in blocked_workload_names
            or get_label(pod, OWNER_LABEL) in other_store_uids
        )
        if workload_name and not (is_ignored or is_pod_finished(pod) or get_terminated_state(pod)):
            return f"pod {pod['metadata']['name']} to stop"
    return None


def _is_idle(resource: ResourcePlan) -> bool:
    """Return True if `resource` needs only the artifacts that its status references.

    A failed run may resume from its checkpoints, and a blocked Detector may be running any older bundle.
    """
    status = resource.status.to_json_dict()
    versions = [None, *(release["version"] for release in status.get("history", []))]
    is_busy = resource.workloads or resource.is_suspended or resource.state.phase is ResourcePhase.BLOCKED
    return bool(resource.artifact and not is_busy and status.get("serving") in versions)


def _plan_store_gc(
    snapshot: NamespaceSnapshot, store_resources: list[ResourcePlan], all_resources: list[ResourcePlan]
) -> None:
    now = snapshot.now
    busy_uids = {
        get_artifact_owner_uid(resource.body) for resource in all_resources if not _is_idle(resource)
    }
    owner_uids = {get_artifact_owner_uid(resource.body) for resource in store_resources} - busy_uids
    idle_resources = [
        resource for resource in store_resources if get_artifact_owner_uid(resource.body) in owner_uids
    ]
    job_owner = next((resource for resource in idle_resources if resource.kind is not MODEL), None)
    if not (
        job_owner and job_owner.artifact and (pending_time := max(map(_get_pending_time, idle_resources)))
    ):
        return
    if (delay_seconds := pending_time + GC_DEBOUNCE.total_seconds() - now.timestamp()) > 0:
        due_time = now + timedelta(seconds=delay_seconds)
        job_owner.requeue_time = min(job_owner.requeue_time or due_time, due_time)
        return
    # The stored statuses also cover resources being deleted, and fields that this version cannot parse.
    statuses = [body.get("status", {}) for kind in STAGE_KINDS for body in snapshot.list_objects(kind)]
    statuses += [resource.status.to_json_dict() for resource in all_resources]
    request = build_gc_request(statuses, owner_uids, int(now.timestamp()))
    gc_key = [request.owners, pending_time]
    result = plan_gc_job(snapshot, job_owner, job_owner.artifact.storage, request, gc_key)
    if isinstance(result, GarbageCollectionResult):
        for resource in idle_resources:
            _update_retention_status(resource, pending_since=None, message=None)
        shared_note = f" Another user of the storage keeps {result.shared}." if result.shared else ""
        message = f"Removed {result.artifacts} artifacts, {result.bytes:,} bytes in all.{shared_note}"
        _update_retention_status(job_owner, message=message)
    elif result:
        _update_retention_status(job_owner, message=f"Failed: {result}")
    else:
        job_owner.requeue_time = min(job_owner.requeue_time or now + GC_DEBOUNCE, now + GC_DEBOUNCE)
