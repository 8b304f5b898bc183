"""Enforces the administrator's limits on a tenant's specs and concurrent training Jobs."""

from collections.abc import Iterator

from idscore.api.common import StageSpec
from idscore.api.compute import EngineSettingsMixin, PodResources, SparkSettings
from idscore.api.detector import DetectorSpec
from idscore.api.model import ModelTemplate
from idscore.api.tree import TreeSpec
from idsoperator.config import TenantLimits
from idsoperator.kinds import JOB, MODEL, POD
from idsoperator.limits import LIMIT_PREFIX, get_tenant_limits
from idsoperator.objects.metadata import RUN_LABEL, get_label
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.pod_diagnostics import is_pod_finished
from idsoperator.planning.workload_status import get_terminal_status

LimitViolation = tuple[str, object, str]
"""A field's path, its value, and the name of the limit that it exceeds."""


def check_limits(snapshot: NamespaceSnapshot, spec: StageSpec) -> ResourceState | None:
    """Return an OverLimit state if `spec` exceeds the tenant's limits, else None."""
    limits = get_tenant_limits(snapshot.namespace, snapshot.config)
    if not (violations := list(_find_spec_violations(spec, limits, "spec"))):
        return None
    limit_values = limits.to_json_dict() | {"tolerationKeys": ", ".join(limits.toleration_keys) or "none"}
    errors = [
        f"{path} is {value}, but the limit {name} is {limit_values[name]}" for path, value, name in violations
    ]
    hint = (
        "Change the spec, or ask a cluster administrator to set the annotation "
        f"{LIMIT_PREFIX}{violations[0][2]} on namespace {snapshot.namespace['metadata']['name']}."
    )
    return ResourceState(ResourcePhase.STALLED, "OverLimit", f"{'; '.join(errors[:5])}. {hint}")


class TrainingSlots:
    """Enforces `parallelTraining`. A Job occupies a slot from its creation until it and its pods finish."""

    def __init__(self, snapshot: NamespaceSnapshot) -> None:
        self._limit = get_tenant_limits(snapshot.namespace, snapshot.config).parallel_training
        self._active_job_names: set[str | None] = set()
        for model in snapshot.list_objects(MODEL):
            jobs, pods = snapshot.list_owned(JOB, model), snapshot.list_owned(POD, model)
            self._active_job_names |= {
                job["metadata"]["name"] for job in jobs if not get_terminal_status(job)
            }
            self._active_job_names |= {get_label(pod, RUN_LABEL) for pod in pods if not is_pod_finished(pod)}

    def acquire(self, job_name: str) -> None:
        """Occupy a slot for a Job that is about to be created."""
        self._active_job_names.add(job_name)

    def get_queued_state(self) -> ResourceState | None:
        """Return a Queued state if all slots are occupied, else None."""
        if len(self._active_job_names) < self._limit:
            return None
        message = f"Waiting for a training slot: this namespace's limit parallelTraining is {self._limit}."
        return ResourceState(ResourcePhase.WORKING, "Queued", message)


def _find_spec_violations(spec: StageSpec, limits: TenantLimits, path: str) -> Iterator[LimitViolation]:
    if isinstance(spec, EngineSettingsMixin):
        field_name = "spark" if spec.engine == "spark" else "resources"
        yield from _find_resource_violations(spec.pod_resources, limits, f"{path}.{field_name}")
    if isinstance(spec, TreeSpec):
        yield from _find_spec_violations(spec.model_template, limits, f"{path}.modelTemplate")
    if isinstance(spec, ModelTemplate):
        yield from _find_resource_violations(spec.resources, limits, f"{path}.resources")
        if spec.gpus > limits.max_gpus:
            yield f"{path}.gpus", spec.gpus, "maxGpus"
        for index, toleration in enumerate(spec.tolerations):
            if toleration.key not in limits.toleration_keys:
                yield f"{path}.tolerations.{index}.key", toleration.key, "tolerationKeys"
    if isinstance(spec, DetectorSpec):
        yield from _find_resource_violations(spec.resources, limits, f"{path}.resources")
        if spec.http.replicas > limits.max_replicas:
            yield f"{path}.http.replicas", spec.http.replicas, "maxReplicas"


def _find_resource_violations(
    resources: PodResources, limits: TenantLimits, path: str
) -> Iterator[LimitViolation]:
    max_resources = limits.max_pod_resources
    if resources.millicores > max_resources.millicores:
        yield f"{path}.cpu", resources.cpu, "maxCpu"
    if resources.mebibytes > max_resources.mebibytes:
        yield f"{path}.memory", resources.memory, "maxMemory"
    if isinstance(resources, SparkSettings) and resources.executors > limits.max_executors:
        yield f"{path}.executors", resources.executors, "maxExecutors"
