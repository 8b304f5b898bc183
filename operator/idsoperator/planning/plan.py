"""Plans all resources of a namespace together, parents before children.

A child sees its parent's new state in the same reconcile. A change or failure therefore propagates through
the pipeline without a stale Ready condition being written, whatever order the resources were applied in.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from idscore.api.model import ROOT
from idscore.api.status import StageStatus
from idsoperator.kinds import DATASET, DETECTOR, MODEL, STAGE_KINDS, TREE, JsonObject, StageKind
from idsoperator.objects.metadata import is_deleted
from idsoperator.planning.conditions import ResourcePhase, ResourceState, apply_conditions
from idsoperator.planning.datasets import plan_dataset, plan_scans
from idsoperator.planning.deletion import plan_deletions
from idsoperator.planning.detectors import plan_detector
from idsoperator.planning.diff import ObjectChange, diff_object
from idsoperator.planning.limit_checks import TrainingSlots
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.resource_plan import ResourcePlan, is_tenant, load_resource, read_status
from idsoperator.planning.retention import plan_retention
from idsoperator.planning.retries import get_owned_workloads
from idsoperator.planning.tenant import get_count_quota_due_time, plan_tenant
from idsoperator.planning.trees_and_models import plan_model, plan_tree, plan_tree_models


@dataclass(frozen=True)
class NamespacePlan:
    """The writes that one reconcile must perform."""

    changes: list[ObjectChange]
    statuses: list[tuple[JsonObject, StageStatus]]
    """Each resource whose status has changed, with its new status."""
    is_settled: bool
    """False if the plan may change without a watch event."""
    requeue_time: datetime | None = None
    """When a schedule or a backoff next requires a reconcile."""


def plan_namespace(snapshot: NamespaceSnapshot) -> NamespacePlan:
    """Return the object changes and status updates for `snapshot`, without side effects."""
    deleted_resources, finalizer_changes = plan_deletions(snapshot)
    if is_deleted(snapshot.namespace):
        return NamespacePlan(finalizer_changes, [], is_settled=not finalizer_changes)
    resources = _plan_resources(snapshot)
    plan_retention(snapshot, resources)
    resources += deleted_resources

    changes = plan_tenant(snapshot) if is_tenant(snapshot.namespace) else []
    changes += [change for resource in resources for change in _diff_resource(snapshot, resource)]
    changes += finalizer_changes
    statuses = _get_changed_statuses(
        snapshot, [(resource.body, resource.status, _get_reported_state(resource)) for resource in resources]
    )
    active_phases = {ResourcePhase.WORKING, ResourcePhase.BLOCKED}
    is_active = any(resource.state.phase in active_phases for resource in resources)
    requeue_times = [get_count_quota_due_time(snapshot), *(resource.requeue_time for resource in resources)]
    requeue_time = min(filter(None, requeue_times), default=None)
    return NamespacePlan(changes, statuses, is_settled=not (is_active or changes), requeue_time=requeue_time)


def build_error_statuses(
    error: Exception, snapshot: NamespaceSnapshot
) -> list[tuple[JsonObject, StageStatus]]:
    """Return the status updates that report OperatorError after a reconcile raised `error`.

    They name only the exception type, because its message may contain any data.
    """
    message = (
        f"The operator failed to reconcile this namespace ({type(error).__name__}) and is retrying. "
        "Pods keep running, but nothing is started or repaired. "
        "Ask an administrator to read the operator's log."
    )
    state = ResourceState(ResourcePhase.BLOCKED, "OperatorError", message)
    return _get_changed_statuses(
        snapshot,
        [
            (body, read_status(kind, body.get("status", {})), state)
            for kind in STAGE_KINDS
            for body in snapshot.list_objects(kind)
        ],
    )


def _get_changed_statuses(
    snapshot: NamespaceSnapshot, planned_states: list[tuple[JsonObject, StageStatus, ResourceState]]
) -> list[tuple[JsonObject, StageStatus]]:
    statuses = [
        (body, apply_conditions(status, state, body["metadata"]["generation"], snapshot.now))
        for body, status, state in planned_states
    ]
    return [(body, status) for body, status in statuses if status.to_json_dict() != body.get("status")]


def _plan_resources(snapshot: NamespaceSnapshot) -> list[ResourcePlan]:
    datasets, trees, models, detectors = (
        _load_resources(snapshot, kind) for kind in (DATASET, TREE, MODEL, DETECTOR)
    )
    dependents = _group_by_dataset(trees, [*models.values(), *detectors.values()])
    slots = TrainingSlots(snapshot)
    for dataset in datasets.values():
        plan_dataset(snapshot, dataset, dependents[dataset.name])
    for tree in trees.values():
        plan_tree(snapshot, tree, datasets)
    for model in sorted(models.values(), key=lambda model: not model.spec or model.spec.node != ROOT):
        plan_model(snapshot, model, trees, models, slots)
    for tree in trees.values():
        plan_tree_models(snapshot, tree, models)
    for detector in detectors.values():
        plan_detector(snapshot, detector, trees, models)
    for dataset in datasets.values():
        plan_scans(snapshot, dataset, dependents[dataset.name])
    return [*datasets.values(), *trees.values(), *models.values(), *detectors.values()]


def _group_by_dataset(
    trees: dict[str, ResourcePlan], tree_dependents: list[ResourcePlan]
) -> dict[str, list[ResourcePlan]]:
    dependents = defaultdict(list)
    for tree in trees.values():
        if tree.spec:
            dependents[tree.spec.dataset_ref.name].append(tree)
    for resource in tree_dependents:
        if resource.spec and (parent := trees.get(resource.spec.tree_ref.name)) and parent.spec:
            dependents[parent.spec.dataset_ref.name].append(resource)
    return dependents


def _get_reported_state(resource: ResourcePlan) -> ResourceState:
    if resource.is_suspended and resource.state.phase is ResourcePhase.READY:
        message = f"Up to date, and suspended. {resource.state.message}"
        return ResourceState(ResourcePhase.READY, "Suspended", message)
    return resource.state


def _load_resources(snapshot: NamespaceSnapshot, kind: StageKind) -> dict[str, ResourcePlan]:
    return {
        body["metadata"]["name"]: load_resource(snapshot, kind, body)
        for body in snapshot.list_objects(kind)
        if not is_deleted(body)
    }


def _diff_resource(snapshot: NamespaceSnapshot, resource: ResourcePlan) -> list[ObjectChange]:
    changes = [change for child in resource.children for change in diff_object(snapshot, child)]
    workloads = {body["metadata"]["name"]: body for body in get_owned_workloads(snapshot, resource.body)}
    # A workload is never updated, because an updated SparkApplication runs again.
    for desired in resource.workloads:
        if not workloads.pop(desired["metadata"]["name"], None):
            changes.append(ObjectChange("create", desired))
    obsolete_objects = [*resource.obsolete_children, *workloads.values()]
    return changes + [ObjectChange("delete", body) for body in obsolete_objects if not is_deleted(body)]
