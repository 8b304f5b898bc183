"""Plans a Detector: builds each bundle, gates it against the serving one, and deploys it if it passes."""

from idscore.api.detector import DetectorSpec
from idscore.api.stage_request import StageRequest
from idscore.api.status import DetectorStatus
from idsoperator.kinds import DEPLOYMENT
from idsoperator.objects import serving
from idsoperator.objects.metadata import compute_digest
from idsoperator.objects.workloads import WorkloadSpec
from idsoperator.planning import releases
from idsoperator.planning.conditions import ResourcePhase
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.resource_plan import (
    CurrentArtifact,
    ResourcePlan,
    apply_api_errors,
    apply_suspension,
    plan_build,
    report_parent_not_ready,
)
from idsoperator.planning.rollouts import check_rollout, get_running_version
from idsoperator.planning.trees_and_models import ModelPlan, TreePlan, get_trained_artifacts

DetectorPlan = ResourcePlan[DetectorSpec, DetectorStatus]


def plan_detector(
    snapshot: NamespaceSnapshot,
    detector: DetectorPlan,
    trees: dict[str, TreePlan],
    models: dict[str, ModelPlan],
) -> None:
    """Plan the build, release and rollout of `detector`. Call this after planning its tree and models."""
    if spec := detector.spec:
        tree = trees.get(spec.tree_ref.name)
        if tree and (parents := get_trained_artifacts(tree, models)):
            _plan_build_and_gate(snapshot, detector, spec, parents)
        else:
            report_parent_not_ready(detector, tree, f"ClusterTree {spec.tree_ref.name}")
        _select_version(snapshot, detector, spec)
        if detector.status.history:
            _plan_serving(snapshot, detector, spec)
        if error_state := releases.check_pinned_version(detector.status, spec):
            detector.state = error_state
        elif detector.state.phase is ResourcePhase.READY:
            detector.state = releases.get_release_state(detector.status, spec)
    _report_running_version(snapshot, detector)


def _select_version(snapshot: NamespaceSnapshot, detector: DetectorPlan, spec: DetectorSpec) -> None:
    history = releases.compute_next_history(detector.status, spec, bool(detector.artifact), snapshot.now)
    if not (detector.blocked_by and detector.is_suspended):
        detector.update_status(history=history)
    elif history[:1] != detector.status.history[:1] and detector.state.phase < ResourcePhase.SUSPENDED:
        detector.state = detector.blocked_by


def _plan_build_and_gate(
    snapshot: NamespaceSnapshot, detector: DetectorPlan, spec: DetectorSpec, parents: list[CurrentArtifact]
) -> None:
    status, storage = detector.status, parents[0].storage
    baseline = releases.get_gate_baseline(status, spec, storage)
    request = StageRequest(
        storage=storage,
        detector=spec,
        parents=[parent.manifest_key for parent in parents],
        serving=baseline.artifact if baseline else None,
    )
    # Not part of the run key: otherwise a promoted model would be rebuilt and gated against itself.
    gate_key = compute_digest([spec.gate.to_json_dict(), baseline.version]) if baseline else None
    needs_gate_result = bool(baseline) and not spec.version and releases.is_awaiting_gate(status)
    is_gate_result_stale = needs_gate_result and status.gate_key != gate_key
    image = snapshot.config.images.service
    workload_spec = WorkloadSpec(request, image, spec.resources, deadline_seconds=spec.deadline)
    if plan_build(snapshot, detector, workload_spec, variant=gate_key, force=is_gate_result_stale):
        detector.update_status(gate_key=gate_key)


def _plan_serving(snapshot: NamespaceSnapshot, detector: DetectorPlan, spec: DetectorSpec) -> None:
    body = detector.body
    deployments = serving.build_deployments(body, spec, detector.status.history[0], snapshot.config)
    desired_names = {deployment["metadata"]["name"] for deployment in deployments}
    detector.children += [*deployments, serving.build_service(body, spec)]
    detector.obsolete_children += [
        deployment
        for deployment in snapshot.list_owned(DEPLOYMENT, body)
        if deployment["metadata"]["name"] not in desired_names
    ]
    detector.update_status(address=serving.get_service_url(body))
    rollout_states = filter(None, (check_rollout(snapshot, body, deployment) for deployment in deployments))
    # Within a phase, prefer a specific reason to the other Deployment's generic "Deploying".
    worst_state = max(
        rollout_states, key=lambda state: (state.phase, state.reason != "Deploying"), default=None
    )
    if worst_state and worst_state.phase > detector.state.phase:
        detector.state = worst_state
    apply_api_errors(snapshot, detector)
    apply_suspension(snapshot, detector)


def _report_running_version(snapshot: NamespaceSnapshot, detector: DetectorPlan) -> None:
    version = get_running_version(snapshot, detector.body)
    detector.update_status(serving=version, recall=None, false_positives=None)
    for release in detector.status.history:
        if release.version == version:
            detector.update_status(
                recall=None if release.recall is None else f"{release.recall:.1%}",
                false_positives=f"{release.false_positive_rate:.3%}",
            )
