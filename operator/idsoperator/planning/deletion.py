"""Plans `deletionPolicy: Delete`. A finalizer blocks the deletion until pods stop and a GC Job has run."""

from idscore.api.common import GROUP
from idscore.api.retention import GarbageCollectionResult
from idsoperator.kinds import DEPLOYMENT, MODEL, POD, STAGE_KINDS, JsonObject
from idsoperator.objects.metadata import OWNER_LABEL, RUN_LABEL, get_artifact_owner_uid, get_label, is_deleted
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.diff import ObjectChange
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.pod_diagnostics import get_terminated_state, is_pod_finished
from idsoperator.planning.resource_plan import ResourcePlan, is_tenant, load_resource
from idsoperator.planning.retention import build_gc_request, is_gc_job, plan_gc_job

FINALIZER = f"{GROUP}/artifacts"
_RETAIN_HINT = "To delete the resource and retain its data, set spec.deletionPolicy to Retain."


def plan_deletions(snapshot: NamespaceSnapshot) -> tuple[list[ResourcePlan], list[ObjectChange]]:
    """Return the deleted resources that still need their finalizer, and the finalizer patches."""
    bodies = [(kind, body) for kind in STAGE_KINDS for body in snapshot.list_objects(kind)]
    deleted_resources = [
        load_resource(snapshot, kind, body)
        for kind, body in bodies
        if is_deleted(body) and FINALIZER in _get_finalizers(body) and _should_delete_data(snapshot, body)
    ]
    deleted_uids = {resource.uid for resource in deleted_resources}
    retained_statuses = (
        [body.get("status", {}) for _, body in bodies if get_artifact_owner_uid(body) not in deleted_uids]
        if deleted_uids
        else []
    )
    # Stop all of them first, because one may still read or serve an artifact that another will remove.
    running_resources = [resource for resource in deleted_resources if not _plan_shutdown(snapshot, resource)]
    pending_resources = [
        resource
        for resource in deleted_resources
        if running_resources
        or not _plan_artifact_removal(snapshot, resource, deleted_resources, retained_statuses)
    ]
    pending_uids = {resource.uid for resource in pending_resources}

    changes = []
    for _, body in bodies:
        metadata = body["metadata"]
        needs_finalizer = (
            metadata["uid"] in pending_uids if is_deleted(body) else _should_delete_data(snapshot, body)
        )
        if needs_finalizer != (FINALIZER in _get_finalizers(body)):
            finalizers = [name for name in _get_finalizers(body) if name != FINALIZER]
            finalizers += [FINALIZER] if needs_finalizer else []
            changes.append(ObjectChange("patch", {**body, "metadata": metadata | {"finalizers": finalizers}}))
    return pending_resources, changes


def _get_finalizers(body: JsonObject) -> list[str]:
    return body["metadata"].get("finalizers", [])


def _should_delete_data(snapshot: NamespaceSnapshot, body: JsonObject) -> bool:
    """Return True if the deletion policy is Delete and can be applied.

    No Job can start in a terminating namespace, and an orphaned child continues to use the data.
    """
    if body.get("spec", {}).get("deletionPolicy") != "Delete" or "orphan" in _get_finalizers(body):
        return False
    has_orphans = any(not child["metadata"].get("ownerReferences") for child in _get_children(snapshot, body))
    return is_tenant(snapshot.namespace) and not is_deleted(snapshot.namespace) and not has_orphans


def _get_children(snapshot: NamespaceSnapshot, body: JsonObject) -> list[JsonObject]:
    return [*snapshot.list_owned(DEPLOYMENT, body), *snapshot.list_owned(MODEL, body)]


def _plan_shutdown(snapshot: NamespaceSnapshot, resource: ResourcePlan) -> bool:
    """Plan the deletion of the resource's children. Return True once none of its pods is running."""
    message = f"Waiting for pods to stop. {_RETAIN_HINT}"
    resource.state = ResourceState(ResourcePhase.WORKING, "Deleting", message)
    resource.obsolete_children = _get_children(snapshot, resource.body)
    # The pods of a tree's models outlive the models, and can then be identified only by their missing owner.
    resource_uids = {body["metadata"]["uid"] for kind in STAGE_KINDS for body in snapshot.list_objects(kind)}
    owned_pods = snapshot.list_owned(POD, resource.body)
    ownerless_pods = [
        pod
        for pod in snapshot.list_objects(POD)
        if get_label(pod, RUN_LABEL) and get_label(pod, OWNER_LABEL) not in resource_uids
    ]
    active_pod_names = [
        pod["metadata"]["name"]
        for pod in (*owned_pods, *ownerless_pods)
        if not (is_gc_job(get_label(pod, RUN_LABEL)) or is_pod_finished(pod) or get_terminated_state(pod))
    ]
    if active_pod_names:
        message = f"Waiting for pod {min(active_pod_names)} to stop. If its node is dead, delete the node."
        resource.state = ResourceState(ResourcePhase.BLOCKED, "Deleting", f"{message} {_RETAIN_HINT}")
    # During a foreground deletion, the Kubernetes garbage collector would also delete the GC Job.
    is_foreground_deletion = "foregroundDeletion" in _get_finalizers(resource.body)
    return not (active_pod_names or resource.obsolete_children or is_foreground_deletion)


def _plan_artifact_removal(
    snapshot: NamespaceSnapshot,
    resource: ResourcePlan,
    deleted_resources: list[ResourcePlan],
    retained_statuses: list[JsonObject],
) -> bool:
    """Plan the GC Job that removes the resource's artifacts. Return True once nothing remains to remove."""
    if not (storage := resource.status.storage or getattr(resource.spec, "storage", None)):
        return True
    # Otherwise two resources that share an artifact and are deleted together would each retain it.
    owner_uids = [deleted.uid for deleted in deleted_resources if deleted.kind is resource.kind]
    request = build_gc_request(retained_statuses, owner_uids, None)
    result = plan_gc_job(snapshot, resource, storage, request, "deletion")
    if isinstance(result, str):
        resource.state = ResourceState(ResourcePhase.BLOCKED, "DeletionFailed", f"{result} {_RETAIN_HINT}")
    else:
        message = f"Removing its artifacts. {_RETAIN_HINT}"
        resource.state = ResourceState(ResourcePhase.WORKING, "Deleting", message)
    return isinstance(result, GarbageCollectionResult)
