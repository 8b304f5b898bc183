"""Diagnoses pods that cannot start or have failed, with messages that state the corrective action."""

from pydantic import ValidationError

from idscore.api.stage_request import FailureMessage
from idsoperator.kinds import JsonObject
from idsoperator.objects.metadata import is_deleted
from idsoperator.objects.pods import GPU_RESOURCE
from idsoperator.planning.conditions import ResourcePhase, ResourceState

IMAGE_ERROR_REASONS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
OUT_OF_MEMORY = "OutOfMemory"
DEADLINE_EXCEEDED = "DeadlineExceeded"
EVICTED = "Evicted"


def get_pod_phase(pod: JsonObject) -> str:
    """Return `status.phase`, or "Pending" if it is not set."""
    return pod.get("status", {}).get("phase", "Pending")


def is_pod_finished(pod: JsonObject) -> bool:
    """Return True if the pod's phase is Succeeded or Failed."""
    return get_pod_phase(pod) in {"Succeeded", "Failed"}


def get_eviction_message(pod: JsonObject) -> str | None:
    """Return a message with the cause if `pod` was drained, preempted or evicted, else None."""
    # The condition is not sufficient: it is set before the deletion, which may never happen.
    if is_deleted(pod) or is_pod_finished(pod):
        for condition in pod.get("status", {}).get("conditions", []):
            if condition["type"] == "DisruptionTarget" and condition.get("status") == "True":
                cause = condition.get("message") or condition.get("reason", "")
                return f"Pod {pod['metadata']['name']} was evicted ({cause[:300]})."
    return None


def get_container_status(pod: JsonObject) -> JsonObject:
    """Return the status of the first container in the pod's spec, or an empty dict."""
    # containerStatuses is sorted by name, and a service mesh may inject sidecar containers.
    name = pod["spec"]["containers"][0]["name"]
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == name), {})


def get_terminated_state(pod: JsonObject, state_key: str = "state") -> JsonObject:
    """Return the first container's terminated state, or {}. `state_key` is "state" or "lastState"."""
    return get_container_status(pod).get(state_key, {}).get("terminated", {})


def diagnose_startup(pod: JsonObject) -> ResourceState | None:
    """Return a BLOCKED state if `pod` cannot be scheduled or its container cannot start, else None."""
    name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
    for condition in pod.get("status", {}).get("conditions", []):
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            if GPU_RESOURCE in container.get("resources", {}).get("limits", {}):
                hint = "Add a node with a free GPU, or set gpus to 0."
            else:
                hint = "Request less CPU or memory, or add nodes."
            if pod["spec"].get("nodeSelector"):
                hint += " Check nodeSelector and tolerations too."
            message = f"No node fits pod {name}. {hint} {condition.get('message', '')}"
            return _build_blocked_state("Unschedulable", message)

    waiting_state = get_container_status(pod).get("state", {}).get("waiting", {})
    reason, detail = waiting_state.get("reason"), waiting_state.get("message", "")
    if reason in IMAGE_ERROR_REASONS:
        # The kubelet's message is omitted: it alternates between two forms, and each change causes a write.
        return _build_blocked_state(
            "BadImage",
            f"Pod {name} cannot pull the image {container['image']}. "
            "Ask an administrator to check the chart's images values.",
        )
    if reason == "CreateContainerConfigError" and "secret" in detail.lower():
        message = f"Pod {name}: {detail}. Create it, with the keys {_format_secret_keys(container)}."
        return _build_blocked_state("MissingSecret", message)
    if reason in {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}:
        return _build_blocked_state("CannotStart", f"Pod {name} cannot start: {detail}")
    return None


def diagnose_termination(pod: JsonObject, terminated_state: JsonObject) -> tuple[str, FailureMessage]:
    """Return the condition reason and the error for a container that failed with `terminated_state`."""
    name, message = pod["metadata"]["name"], terminated_state.get("message", "").strip()
    status = pod.get("status", {})
    if status.get("reason") == "DeadlineExceeded":
        seconds = pod["spec"].get("activeDeadlineSeconds")
        error = f"Pod {name} was stopped after {seconds} s. Raise the deadline in the spec, or its CPU."
        return DEADLINE_EXCEEDED, FailureMessage(error=error, retryable=False)
    if terminated_state.get("reason") == "OOMKilled":
        memory_limit = pod["spec"]["containers"][0]["resources"]["limits"]["memory"]
        error = f"Pod {name} ran out of memory at {memory_limit}. Raise the memory in the spec."
        return OUT_OF_MEMORY, FailureMessage(error=error, retryable=False)
    if status.get("reason"):  # The kubelet rejected the pod, or the pod exceeded a kubelet limit.
        error = (
            f"Pod {name} was terminated by its node: {status['reason']}. {status.get('message', '')[:500]}"
        )
        return "Failed", FailureMessage(error=error, retryable=True)
    try:
        return "Failed", FailureMessage.model_validate_json(message)
    except ValidationError:
        exit_code = terminated_state.get("exitCode")
        error = f"Pod {name} ended with exit status {exit_code}. See `kubectl logs {name}`."
        return "Failed", FailureMessage(error=error, retryable=True)


def _format_secret_keys(container: JsonObject) -> str:
    """Return the required Secret keys of `container`, followed by the optional ones as alternatives."""
    key_refs = [
        key_ref
        for entry in container.get("env", [])
        if (key_ref := entry.get("valueFrom", {}).get("secretKeyRef"))
    ]
    required_keys = ", ".join("{key} in {name}".format(**ref) for ref in key_refs if not ref.get("optional"))
    optional_keys = " or ".join(ref["key"] for ref in key_refs if ref.get("optional"))
    return f"{required_keys}, and {optional_keys}" if optional_keys else required_keys


def _build_blocked_state(reason: str, message: str) -> ResourceState:
    return ResourceState(ResourcePhase.BLOCKED, reason, message.strip())
