"""Reports the version that a Detector's pods run, and the state of an incomplete rollout."""

from idsoperator.kinds import DEPLOYMENT, POD, JsonObject
from idsoperator.objects.metadata import (
    SERVICE_LABEL,
    VERSION_ANNOTATION,
    get_annotation,
    get_label,
    is_deleted,
)
from idsoperator.objects.serving import get_follower_name, get_service_name
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.diff import matches_desired
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.pod_diagnostics import (
    diagnose_startup,
    diagnose_termination,
    get_container_status,
    get_terminated_state,
)


def get_running_version(snapshot: NamespaceSnapshot, detector: JsonObject) -> str | None:
    """Return the model version of a ready pod, preferring the follower, whose version appears in alerts."""
    pods = _get_deployment_pods(snapshot, detector, get_follower_name(detector))
    pods += _get_deployment_pods(snapshot, detector, get_service_name(detector))
    return next((get_annotation(pod, VERSION_ANNOTATION) for pod in pods if _is_pod_ready(pod)), None)


def check_rollout(
    snapshot: NamespaceSnapshot, detector: JsonObject, desired: JsonObject
) -> ResourceState | None:
    """Return None if the Deployment `desired` is fully rolled out, else a state with the reason."""
    name = desired["metadata"]["name"]
    deploying_state = ResourceState(ResourcePhase.WORKING, "Deploying", f"Rolling out deployment/{name}.")
    observed = snapshot.get_object(DEPLOYMENT, name)
    if not observed or not matches_desired(desired, observed):
        return deploying_state
    status = observed.get("status", {})
    if status.get("observedGeneration", 0) < observed["metadata"]["generation"]:
        return deploying_state
    pods = _get_deployment_pods(snapshot, detector, name)
    replica_counts = {status.get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")}
    if replica_counts == {desired["spec"]["replicas"]} and any(map(_is_pod_ready, pods)):
        return None

    for condition in status.get("conditions", []):
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            return ResourceState(ResourcePhase.BLOCKED, "NoPod", condition.get("message", ""))
    if name == get_follower_name(detector) and (terminating_pod := next(filter(is_deleted, pods), None)):
        pod_name = terminating_pod["metadata"]["name"]
        message = f"Waiting for pod {pod_name} to stop. If its node is dead, delete the node."
        return ResourceState(ResourcePhase.BLOCKED, "HandingOver", message)
    for pod in pods:
        if is_deleted(pod) or _is_pod_ready(pod):
            continue
        if problem := diagnose_startup(pod):
            return problem
        if terminated_state := get_terminated_state(pod) or get_terminated_state(pod, "lastState"):
            reason, failure = diagnose_termination(pod, terminated_state)
            return ResourceState(ResourcePhase.BLOCKED, reason, failure.error)
    # BLOCKED, so that a pod that never becomes ready is reported as Stalled after BLOCKED_TIMEOUT.
    message = f"Waiting for the pods of deployment/{name} to be ready."
    return ResourceState(ResourcePhase.BLOCKED, deploying_state.reason, message)


def _get_deployment_pods(
    snapshot: NamespaceSnapshot, detector: JsonObject, deployment_name: str
) -> list[JsonObject]:
    pods = snapshot.list_owned(POD, detector)
    return [pod for pod in pods if get_label(pod, SERVICE_LABEL) == deployment_name]


def _is_pod_ready(pod: JsonObject) -> bool:
    return bool(get_container_status(pod).get("ready")) and not is_deleted(pod)
