"""The mutable plan of one custom resource, and the planning steps that all four kinds share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from idscore.api.common import StageSpec, StorageSpec
from idscore.api.status import StageStatus
from idsoperator.kinds import JsonObject, StageKind
from idsoperator.objects.metadata import (
    RETRY_ANNOTATION,
    TENANT_LABEL,
    compute_digest,
    get_annotation,
    get_artifact_owner_uid,
    get_label,
)
from idsoperator.objects.workloads import WorkloadSpec
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.diff import diff_object
from idsoperator.planning.limit_checks import check_limits
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.retries import AttemptPlanner
from idsoperator.url_validation import find_url_errors

# A spec is passed to its pod in one environment variable, which Linux limits to 128 KiB.
MAX_SPEC_BYTES = 100_000


@dataclass(frozen=True)
class CurrentArtifact:
    """An artifact that is up to date with its spec and its parents."""

    manifest_key: str
    storage: StorageSpec


@dataclass
class ResourcePlan[Spec: StageSpec, Status: StageStatus]:
    """The observed `body` of a custom resource, and the status and children being planned for it."""

    kind: StageKind
    body: JsonObject
    spec: Spec | None
    """None if the resource failed validation, in which case `state` has the reason."""
    status: Status
    state: ResourceState
    artifact: CurrentArtifact | None = None
    children: list[JsonObject] = field(default_factory=list)
    """The desired objects to create or update."""
    obsolete_children: list[JsonObject] = field(default_factory=list)
    workloads: list[JsonObject] = field(default_factory=list)
    """The Jobs or SparkApplications to create or retain. The resource's other workloads are deleted."""
    blocked_by: ResourceState | None = None
    """If set, no workload may start, and this state is reported instead."""
    retry_annotations: list[str | None] = field(default_factory=list)
    """The resource's retry annotation and, for a model that a tree created, the tree's."""
    requeue_time: datetime | None = None
    """When the plan will next change without an event."""

    @property
    def is_suspended(self) -> bool:
        """Whether `spec.suspend` is set on the resource, or on the tree that created it."""
        return bool(self.blocked_by and self.blocked_by.phase is ResourcePhase.SUSPENDED)

    @property
    def name(self) -> str:
        return self.body["metadata"]["name"]

    @property
    def uid(self) -> str:
        return self.body["metadata"]["uid"]

    @property
    def display_name(self) -> str:
        """The kind and name, as in "ClusterTree web"."""
        return f"{self.kind.name} {self.name}"

    def update_status(self, **fields: Any) -> None:
        """Replace `status` with a copy that has `fields` set."""
        self.status = self.status.model_copy(update=fields)


def load_resource(snapshot: NamespaceSnapshot, kind: StageKind, body: JsonObject) -> ResourcePlan:
    """Return the initial plan of `body`, after validating its spec, its namespace and the tenant's limits."""
    status = read_status(kind, body.get("status", {}))
    try:
        spec = kind.spec_class.model_validate(body.get("spec", {}))
    except ValidationError as error:
        errors = [f"spec.{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()]
    else:
        errors = list(_find_spec_errors(spec))
    if errors:
        state = ResourceState(ResourcePhase.STALLED, "InvalidSpec", "; ".join(errors))
        return ResourcePlan(kind, body, None, status, state)
    if not is_tenant(snapshot.namespace):
        command = f"kubectl label namespace {body['metadata']['namespace']} {TENANT_LABEL}=true"
        state = ResourceState(ResourcePhase.BLOCKED, "NotATenant", f"An administrator must run `{command}`.")
        return ResourcePlan(kind, body, None, status, state)
    if over_limit_state := check_limits(snapshot, spec):
        return ResourcePlan(kind, body, None, status, over_limit_state)
    state = ResourceState(ResourcePhase.WORKING, "Pending", "")
    resource: ResourcePlan = ResourcePlan(kind, body, spec, status, state)
    resource.retry_annotations.append(get_annotation(body, RETRY_ANNOTATION))
    if body["spec"].get("suspend"):
        message = (
            f"Changes are pending, but spec.suspend is set on {resource.display_name}. Remove it to resume."
        )
        resource.blocked_by = ResourceState(ResourcePhase.SUSPENDED, "Suspended", message)
    return resource


def read_status(kind: StageKind, stored_status: JsonObject) -> StageStatus:
    """Parse `stored_status`, which another operator version may have written, dropping invalid parts.

    Valid items of a list are retained: a run can recover a summary, but not a release history.
    """
    try:
        return kind.status_class.model_validate(stored_status, extra="ignore")
    except ValidationError as error:
        invalid_key, *subpath = error.errors()[0]["loc"]
    retained_status = {key: value for key, value in stored_status.items() if key != invalid_key}
    if subpath and isinstance(items := stored_status[str(invalid_key)], list):
        retained_status[str(invalid_key)] = [item for index, item in enumerate(items) if index != subpath[0]]
    return read_status(kind, retained_status)


def is_tenant(namespace: JsonObject) -> bool:
    """Return True if `namespace` has the tenant label."""
    return get_label(namespace, TENANT_LABEL) == "true"


def report_parent_not_ready(resource: ResourcePlan, parent: ResourcePlan | None, parent_name: str) -> None:
    """Set the state of `resource` from a missing, failed or unfinished `parent` called `parent_name`."""
    if parent is None:
        message = f"There is no {parent_name} in this namespace."
        resource.state = ResourceState(ResourcePhase.BLOCKED, "ParentNotFound", message)
    elif parent.state.phase > ResourcePhase.WORKING:
        resource.state = parent.state.prefix_message(parent_name)
    else:
        resource.state = ResourceState(ResourcePhase.WORKING, "Waiting", f"Waiting for {parent_name}.")


def plan_build(
    snapshot: NamespaceSnapshot,
    resource: ResourcePlan,
    workload_spec: WorkloadSpec,
    variant: str | None = None,
    force: bool = False,
) -> bool:
    """Plan the workloads that bring the artifact of `resource` up to date, and set its state.

    `force` runs the stage even if the artifact is current. A change of `variant` restarts a running stage.
    Return True if a run has just succeeded.
    """
    storage, run_key = workload_spec.request.storage, _compute_run_key(resource, workload_spec)
    needs_run = force or not is_up_to_date(resource, workload_spec)
    if needs_run:
        # A workload is retained until a later reconcile reads its summary from the stored status.
        attempt = create_attempt_planner(snapshot, resource, workload_spec, variant).plan_attempt()
        resource.workloads, resource.requeue_time = attempt.workloads, attempt.requeue_time
        if isinstance(attempt.outcome, ResourceState):
            resource.state = attempt.outcome
            apply_api_errors(snapshot, resource)
            return False
        resource.update_status(run_key=run_key, summary=attempt.outcome)
    resource.update_status(storage=storage)
    summary = resource.status.summary
    resource.artifact = CurrentArtifact(summary.artifact, storage)
    message = " ".join([f"Built {summary.artifact}.", *summary.warnings])
    resource.state = ResourceState(ResourcePhase.READY, "Ready", message)
    return needs_run


def is_up_to_date(resource: ResourcePlan, workload_spec: WorkloadSpec) -> bool:
    """Return True if the status has a summary for the current spec, parents and store."""
    status = resource.status
    return status.run_key == _compute_run_key(resource, workload_spec) and status.summary is not None


def create_attempt_planner(
    snapshot: NamespaceSnapshot, resource: ResourcePlan, workload_spec: WorkloadSpec, variant: str | None
) -> AttemptPlanner:
    """Return the planner of the resource's current run. `variant` distinguishes runs with one run key."""
    key = compute_digest([_compute_run_key(resource, workload_spec), variant])
    claim = f"{get_artifact_owner_uid(resource.body)}.{int(snapshot.now.timestamp())}"
    workload_spec = replace(workload_spec, request=workload_spec.request.model_copy(update={"claim": claim}))
    retry_digest = compute_digest(resource.retry_annotations)
    return AttemptPlanner(
        snapshot, resource.kind, resource.body, key, workload_spec, retry_digest, resource.blocked_by
    )


def apply_suspension(snapshot: NamespaceSnapshot, resource: ResourcePlan) -> None:
    """Discard the child changes of a suspended resource, and report it as not Ready if there were any."""
    if resource.blocked_by and resource.is_suspended:
        if resource.obsolete_children or any(diff_object(snapshot, child) for child in resource.children):
            resource.state = max(resource.blocked_by, resource.state, key=lambda state: state.phase)
        resource.children, resource.obsolete_children = [], []


def apply_api_errors(snapshot: NamespaceSnapshot, resource: ResourcePlan) -> None:
    """Set a Refused state if the API server rejected a per-namespace object or a child of `resource`."""
    if message := snapshot.api_errors.get(None) or snapshot.api_errors.get(resource.uid):
        resource.state = ResourceState(ResourcePhase.BLOCKED, "Refused", message)


def _compute_run_key(resource: ResourcePlan, workload_spec: WorkloadSpec) -> str:
    assert resource.spec
    parents, storage = workload_spec.request.parents, workload_spec.request.storage
    return compute_digest([resource.spec.get_identity_fields(), parents, storage.url, storage.endpoint])


def _find_spec_errors(spec: StageSpec) -> Iterator[str]:
    """Yield an error message for each reason that the schema-valid `spec` cannot run in a pod."""
    if len(spec.model_dump_json(exclude_none=True).encode()) > MAX_SPEC_BYTES:
        yield f"spec: longer than {MAX_SPEC_BYTES:,} bytes. List prefixes instead of individual files."
    yield from find_url_errors(spec.to_json_dict())
