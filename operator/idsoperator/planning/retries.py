"""Plans the attempts of one run: creates a workload, inspects it, and retries a retryable failure.

A run is a numbered sequence of workloads. Each workload's annotations record its attempt number, so the
operator stores no state, and its deterministic name prevents it from being created twice.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from idscore.api.stage_request import StageSummary
from idsoperator.kinds import JOB, SPARK_APPLICATION, JsonObject, StageKind, get_kind
from idsoperator.objects.metadata import (
    ATTEMPT_ANNOTATION,
    RETRY_ANNOTATION,
    build_child_name,
    compute_digest,
    get_annotation,
)
from idsoperator.objects.workloads import WorkloadSpec, build_workload
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.pod_diagnostics import EVICTED
from idsoperator.planning.workload_status import (
    LOCAL_ENGINE_HINT,
    MAX_EVICTIONS,
    WorkloadFailure,
    format_object_reference,
    inspect_workload,
)

MAX_ATTEMPTS = 4
INITIAL_BACKOFF_SECONDS = 15
# Spark derives Service and executor names from the workload's name. Includes a two-digit sequence number.
MAX_NAME_LENGTH = 47


@dataclass(frozen=True)
class AttemptPlan:
    """A run's summary if it has succeeded, else its state, and the workloads that it requires."""

    outcome: StageSummary | ResourceState
    workloads: list[JsonObject] = field(default_factory=list)
    """Oldest first. Each stores the attempt count, so it is retained until its successor is observed."""
    requeue_time: datetime | None = None


@dataclass(frozen=True)
class AttemptPlanner:
    """Plans the run of the resource `owner` that `key` identifies."""

    snapshot: NamespaceSnapshot
    kind: StageKind
    owner: JsonObject
    key: str
    workload_spec: WorkloadSpec
    retry_digest: str
    """The digest of the retry annotations that apply to `owner`."""
    blocked_by: ResourceState | None
    """If set, no workload may start, and this state is reported instead."""

    def get_latest_workload(self) -> JsonObject | None:
        """Return the run's workload with the highest sequence number, or None if it has none."""
        prefix, owned_workloads = self._build_name_prefix(), get_owned_workloads(self.snapshot, self.owner)
        run_workloads = [body for body in owned_workloads if _split_workload_name(body)[0] == prefix]
        return max(run_workloads, key=lambda body: _split_workload_name(body)[1], default=None)

    def plan_attempt(self) -> AttemptPlan:
        """Start, continue or retry the run, depending on the status of its latest workload."""
        if not (workload := self.get_latest_workload()):
            return self._start_attempt(None, 1)
        gpu_count = self.workload_spec.gpu_count
        outcome = inspect_workload(self.snapshot, self.kind, self.owner, workload, gpu_count)
        is_blocked = isinstance(outcome, ResourceState) and outcome.phase is ResourcePhase.BLOCKED
        is_retry_requested = get_annotation(workload, RETRY_ANNOTATION) != self.retry_digest
        if is_retry_requested and (is_blocked or isinstance(outcome, WorkloadFailure)):
            return self._start_attempt(workload, 1)
        if isinstance(outcome, WorkloadFailure):
            return self._plan_retry(workload, outcome)
        return AttemptPlan(outcome, [workload])

    def _plan_retry(self, workload: JsonObject, workload_failure: WorkloadFailure) -> AttemptPlan:
        attempt_value = get_annotation(workload, ATTEMPT_ANNOTATION) or ""
        attempt = int(attempt_value) if attempt_value.isdecimal() else 1
        reason, error = workload_failure.reason, workload_failure.failure.error
        # After MAX_EVICTIONS, the workload itself is the likely cause, so an eviction counts as an attempt.
        if reason == EVICTED and _split_workload_name(workload)[1] - attempt < MAX_EVICTIONS:
            return self._start_attempt(workload, attempt, EVICTED, error)
        if not workload_failure.failure.retryable or attempt >= MAX_ATTEMPTS:
            message = f"{error} ({self._format_retry_hint()})"
            return AttemptPlan(ResourceState(ResourcePhase.STALLED, reason, message), [workload])
        backoff = timedelta(seconds=INITIAL_BACKOFF_SECONDS * 4 ** (attempt - 1))
        retry_time = datetime.fromisoformat(workload_failure.timestamp) + backoff
        if self.snapshot.now < retry_time:
            message = f"Attempt {attempt} of {MAX_ATTEMPTS} failed: {error}"
            return AttemptPlan(
                ResourceState(ResourcePhase.WORKING, "Retrying", message), [workload], retry_time
            )
        return self._start_attempt(workload, attempt + 1, detail=f"The last attempt failed: {error}")

    def _start_attempt(
        self, previous_workload: JsonObject | None, attempt: int, reason: str = "Starting", detail: str = ""
    ) -> AttemptPlan:
        retained_workloads = [previous_workload] if previous_workload else []
        if self.blocked_by:
            return AttemptPlan(self.blocked_by, retained_workloads)
        sequence_number = _split_workload_name(previous_workload)[1] + 1 if previous_workload else 1
        name = f"{self._build_name_prefix()}-{sequence_number}"
        workload = build_workload(self.owner, name, self.workload_spec, self.snapshot.config)
        annotations = {ATTEMPT_ANNOTATION: str(attempt), RETRY_ANNOTATION: self.retry_digest}
        workload["metadata"]["annotations"] = annotations
        if get_kind(workload) not in self.snapshot.objects:
            message = "The cluster has no SparkApplication kind. Install the Kubeflow Spark Operator."
            state = ResourceState(ResourcePhase.BLOCKED, "NoSparkOperator", f"{message} {LOCAL_ENGINE_HINT}")
            return AttemptPlan(state)
        message = f"Starting {format_object_reference(workload)}. {detail}".strip()
        return AttemptPlan(
            ResourceState(ResourcePhase.WORKING, reason, message), [*retained_workloads, workload]
        )

    def _build_name_prefix(self) -> str:
        # The prefix depends on the pod settings, so more memory or another Secret starts a new run.
        spec, metadata = self.workload_spec, self.owner["metadata"]
        resources = spec.resources.to_json_dict()
        pod_settings = [spec.image, resources, spec.gpu_count, spec.deadline_seconds, spec.placement]
        access_settings = [spec.request.storage.to_json_dict(), self.snapshot.config.image_pull_secrets]
        digest = compute_digest([metadata["uid"], self.key, pod_settings, access_settings])
        return build_child_name(metadata["name"], f"{self.kind.stage}-{digest[:8]}", MAX_NAME_LENGTH - 3)

    def _format_retry_hint(self) -> str:
        namespace, reference = self.owner["metadata"]["namespace"], format_object_reference(self.owner)
        command = f"kubectl -n {namespace} annotate --overwrite {reference} {RETRY_ANNOTATION}=$(date +%s)"
        return f"After fixing the cause, change the spec or run `{command}`."


def get_owned_workloads(snapshot: NamespaceSnapshot, owner: JsonObject) -> list[JsonObject]:
    """Return the Jobs and SparkApplications of `owner`."""
    return [*snapshot.list_owned(JOB, owner), *snapshot.list_owned(SPARK_APPLICATION, owner)]


def _split_workload_name(workload: JsonObject) -> tuple[str, int]:
    """Return the name's prefix and sequence number, or ("", 0) if it has no sequence number."""
    prefix, _, suffix = workload["metadata"]["name"].rpartition("-")
    return (prefix, int(suffix)) if suffix.isdecimal() else ("", 0)
