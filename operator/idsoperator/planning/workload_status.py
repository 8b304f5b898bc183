"""Derives the result or progress of one Job or SparkApplication from its pods."""

from dataclasses import dataclass

from pydantic import ValidationError

from idscore.api.stage_request import FailureMessage, StageSummary
from idsoperator.kinds import JOB, POD, SPARK_APPLICATION, JsonObject, StageKind, get_kind
from idsoperator.objects.metadata import RUN_LABEL, get_label, is_deleted
from idsoperator.objects.network_policies import SPARK_ROLE_LABEL
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.pod_diagnostics import (
    EVICTED,
    OUT_OF_MEMORY,
    diagnose_startup,
    diagnose_termination,
    get_eviction_message,
    get_pod_phase,
    get_terminated_state,
    is_pod_finished,
)
from idsoperator.planning.summary_parser import parse_summary

POD_GRACE_SECONDS = 60
# Pulling the CUDA image takes minutes.
START_GRACE_SECONDS = 600
MAX_EVICTIONS = 10
# The Spark Operator's error message for a deleted driver, which includes an evicted or preempted one.
DRIVER_NOT_FOUND_MESSAGE = "driver pod not found"
LOCAL_ENGINE_HINT = "Or set spec.engine to local."


@dataclass(frozen=True)
class WorkloadFailure:
    """A failed attempt: the condition reason, the error, and the RFC 3339 time of the failure."""

    reason: str
    failure: FailureMessage
    timestamp: str


@dataclass(frozen=True)
class TerminalStatus:
    """The final status that a workload's controller reported, with its RFC 3339 time."""

    succeeded: bool
    message: str
    timestamp: str


def format_object_reference(body: JsonObject) -> str:
    """Return `kind/name`, as kubectl accepts it."""
    return f"{body['kind'].lower()}/{body['metadata']['name']}"


def inspect_workload(
    snapshot: NamespaceSnapshot, kind: StageKind, owner: JsonObject, workload: JsonObject, gpu_count: int
) -> StageSummary | ResourceState | WorkloadFailure:
    """Return the summary of `workload` if it succeeded, its failure if it failed, else its progress.

    `owner` is the resource that owns it, of kind `kind`. `gpu_count` is the number of GPUs requested.
    """
    # Pods briefly outlive a deleted workload, and must not be attributed to a new one with the same name.
    pods = [
        pod
        for pod in snapshot.list_owned(POD, owner)
        if get_label(pod, RUN_LABEL) == workload["metadata"]["name"]
        and _get_creation_timestamp(pod) >= _get_creation_timestamp(workload)
    ]
    stage_pods = sorted(
        (pod for pod in pods if not _is_executor(pod)), key=_get_creation_timestamp, reverse=True
    )
    for pod in stage_pods:
        if get_terminated_state(pod).get("exitCode") == 0:
            return _read_pod_summary(kind, pod, gpu_count)
    return _find_failure(snapshot, workload, stage_pods) or _get_progress_state(snapshot, workload, pods)


def get_terminal_status(workload: JsonObject) -> TerminalStatus | None:
    """Return the final status of a Job or SparkApplication, or None if it has not finished."""
    status = workload.get("status", {})
    if get_kind(workload) is JOB:
        for condition in status.get("conditions", []):
            if condition["type"] in {"Complete", "Failed"} and condition["status"] == "True":
                timestamp = condition.get("lastTransitionTime") or _get_creation_timestamp(workload)
                return TerminalStatus(
                    condition["type"] == "Complete", condition.get("message", ""), timestamp
                )
    elif (state := status.get("applicationState", {})).get("state") in {"COMPLETED", "FAILED"}:
        timestamp = status.get("terminationTime") or _get_creation_timestamp(workload)
        return TerminalStatus(state["state"] == "COMPLETED", state.get("errorMessage", ""), timestamp)
    return None


def _read_pod_summary(kind: StageKind, pod: JsonObject, gpu_count: int) -> StageSummary | WorkloadFailure:
    try:
        return parse_summary(kind, get_terminated_state(pod).get("message", ""), gpu_count)
    except ValueError as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        name = pod["metadata"]["name"]
        message = f"Pod {name} returned an invalid summary ({cause}). Do the images match the operator?"
        failure = FailureMessage(error=message, retryable=False)
        return WorkloadFailure("BadResult", failure, _get_creation_timestamp(pod))


def _find_failure(
    snapshot: NamespaceSnapshot, workload: JsonObject, pods: list[JsonObject]
) -> WorkloadFailure | None:
    """Return the workload's failure, if any. A failed pod suffices, because its controller may be down."""
    terminal_status = get_terminal_status(workload)
    if terminal_status and terminal_status.succeeded:
        # Pods are listed separately from their workload, so the termination message may not be visible yet.
        elapsed_seconds = snapshot.get_elapsed_seconds(terminal_status.timestamp)
        if not all(map(is_pod_finished, pods)) or elapsed_seconds < POD_GRACE_SECONDS:
            return None
    else:
        for pod in pods:
            terminated_state = get_terminated_state(pod)
            timestamp = terminated_state.get("finishedAt") or (
                terminal_status.timestamp if terminal_status else _get_creation_timestamp(pod)
            )
            if cause := get_eviction_message(pod):
                if terminal_status or get_kind(workload) is not JOB:  # A running Job replaces an evicted pod.
                    return WorkloadFailure(EVICTED, FailureMessage(error=cause, retryable=True), timestamp)
            elif get_pod_phase(pod) == "Failed" or (terminal_status and terminated_state):
                return WorkloadFailure(*diagnose_termination(pod, terminated_state), timestamp)
    if not terminal_status:
        return None
    reference, detail = format_object_reference(workload), terminal_status.message
    error = f"{reference} finished without a termination message from a pod. {detail[-600:]}".strip()
    reason = EVICTED if DRIVER_NOT_FOUND_MESSAGE in detail.lower() else "Failed"
    return WorkloadFailure(reason, FailureMessage(error=error, retryable=True), terminal_status.timestamp)


def _get_progress_state(
    snapshot: NamespaceSnapshot, workload: JsonObject, pods: list[JsonObject]
) -> ResourceState:
    reference = format_object_reference(workload)
    evictions = [cause for pod in pods if not _is_executor(pod) and (cause := get_eviction_message(pod))]
    active_pods = [pod for pod in pods if not (is_deleted(pod) or get_eviction_message(pod))]
    if len(evictions) >= MAX_EVICTIONS:
        message = f"The pods of {reference} keep being evicted. Ask an administrator why. {min(evictions)}"
        return ResourceState(ResourcePhase.BLOCKED, EVICTED, message)
    if problem := _find_startup_problem(snapshot, workload, active_pods):
        return problem
    if driver_name := _find_driver_without_executors(snapshot, workload, pods):
        hint = f"A quota is the usual cause: see `kubectl logs {driver_name}`."
        return ResourceState(ResourcePhase.BLOCKED, "NoPod", f"Driver {driver_name} has no executor. {hint}")
    if get_terminal_status(workload) or any(
        get_pod_phase(pod) == "Running" or get_terminated_state(pod) for pod in active_pods
    ):
        return ResourceState(ResourcePhase.WORKING, "Running", f"Running {reference}.")
    if evictions and not active_pods:
        # BLOCKED: the Job waits for the pod to terminate, which never happens on a dead node.
        hint = "The pod is replaced once it has terminated. If its node is dead, delete the node."
        return ResourceState(ResourcePhase.BLOCKED, EVICTED, f"{min(evictions)} {hint}")
    if active_pods or snapshot.get_elapsed_seconds(_get_creation_timestamp(workload)) < POD_GRACE_SECONDS:
        return ResourceState(ResourcePhase.WORKING, "Starting", f"Starting {reference}.")
    if get_kind(workload) is SPARK_APPLICATION and not workload.get("status"):
        hint = "Is the Spark Operator running, and watching this namespace?"
        message = f"No controller has processed {reference}. {hint} {LOCAL_ENGINE_HINT}"
        return ResourceState(ResourcePhase.BLOCKED, "NoSparkOperator", message)
    message = f"{reference} has no pod. Unless it was just evicted, see `kubectl describe {reference}`."
    return ResourceState(ResourcePhase.BLOCKED, "NoPod", message)


def _find_startup_problem(
    snapshot: NamespaceSnapshot, workload: JsonObject, pods: list[JsonObject]
) -> ResourceState | None:
    # Spark makes progress with one running executor, even if the others cannot start.
    if any(_is_executor(pod) and get_pod_phase(pod) == "Running" for pod in pods):
        return None
    for pod in pods:
        if problem := diagnose_startup(pod):
            if problem.reason == "Unschedulable" and _has_other_running_jobs(snapshot, workload):
                message = f"Waiting for other Jobs to finish. {problem.message}"
                return ResourceState(ResourcePhase.WORKING, "Queued", message)
            return problem
        terminated_state = get_terminated_state(pod)
        if (
            _is_executor(pod) and terminated_state.get("reason") == "OOMKilled"
        ):  # Spark replaces the executor.
            _, failure = diagnose_termination(pod, terminated_state)
            return ResourceState(ResourcePhase.BLOCKED, OUT_OF_MEMORY, failure.error)
        if get_pod_phase(pod) == "Pending" and _has_exceeded_start_grace(snapshot, pod):
            name = pod["metadata"]["name"]
            message = (
                f"Pod {name} is pending after {START_GRACE_SECONDS} s. See `kubectl describe pod {name}`."
            )
            return ResourceState(ResourcePhase.BLOCKED, "CannotStart", message)
    return None


def _find_driver_without_executors(
    snapshot: NamespaceSnapshot, workload: JsonObject, pods: list[JsonObject]
) -> str | None:
    """Return the name of a Spark driver that has had no executor for START_GRACE_SECONDS, if any.

    No object records that executor pods were rejected, and the driver would wait until its deadline.
    """
    # executorState also lists finished executors, whose pods are deleted before the driver's.
    had_executors = workload.get("status", {}).get("executorState") or any(map(_is_executor, pods))
    if get_kind(workload) is SPARK_APPLICATION and not had_executors:
        for pod in pods:
            if get_pod_phase(pod) == "Running" and _has_exceeded_start_grace(snapshot, pod):
                return pod["metadata"]["name"]
    return None


def _has_exceeded_start_grace(snapshot: NamespaceSnapshot, pod: JsonObject) -> bool:
    start_timestamp = pod.get("status", {}).get("startTime") or _get_creation_timestamp(pod)
    return snapshot.get_elapsed_seconds(start_timestamp) >= START_GRACE_SECONDS


def _get_creation_timestamp(body: JsonObject) -> str:
    return body["metadata"]["creationTimestamp"]


def _is_executor(pod: JsonObject) -> bool:
    return get_label(pod, SPARK_ROLE_LABEL) == "executor"


def _has_other_running_jobs(snapshot: NamespaceSnapshot, workload: JsonObject) -> bool:
    """Return True if another Job's pod is running, and will therefore free its node's resources.

    Spark pods do not count, because a driver may itself be waiting for resources for its executors.
    """
    return any(
        get_label(pod, RUN_LABEL) not in {None, workload["metadata"]["name"]}
        and not get_label(pod, SPARK_ROLE_LABEL)
        and pod["spec"].get("nodeName")
        and not (is_pod_finished(pod) or diagnose_startup(pod))
        for pod in snapshot.list_objects(POD)
    )
