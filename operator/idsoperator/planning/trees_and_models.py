"""Plans ClusterTrees and ClusterModels. `datasets`, `trees` and `models` map resource names to plans."""

from dataclasses import replace

from idscore.api.common import ObjectReference
from idscore.api.dataset import DatasetSpec
from idscore.api.model import ROOT, ModelSpec
from idscore.api.stage_request import StageRequest
from idscore.api.status import DatasetStatus, ModelStatus, TreeStatus
from idscore.api.tree import TreeSpec
from idsoperator.kinds import JOB, MODEL
from idsoperator.objects.metadata import OWNER_LABEL, build_child_metadata, build_child_name, get_label
from idsoperator.objects.workloads import WorkloadSpec
from idsoperator.planning.conditions import ResourcePhase, ResourceState
from idsoperator.planning.limit_checks import TrainingSlots
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot
from idsoperator.planning.resource_plan import (
    CurrentArtifact,
    ResourcePlan,
    apply_api_errors,
    apply_suspension,
    plan_build,
    report_parent_not_ready,
)

DatasetPlan = ResourcePlan[DatasetSpec, DatasetStatus]
TreePlan = ResourcePlan[TreeSpec, TreeStatus]
ModelPlan = ResourcePlan[ModelSpec, ModelStatus]


def plan_tree(snapshot: NamespaceSnapshot, tree: TreePlan, datasets: dict[str, DatasetPlan]) -> None:
    """Plan the clustering workload of `tree`, once its dataset's artifact is current."""
    if not (spec := tree.spec):
        return
    dataset = datasets.get(spec.dataset_ref.name)
    if not dataset or not dataset.artifact:
        report_parent_not_ready(tree, dataset, f"IDSDataset {spec.dataset_ref.name}")
        return
    request = StageRequest(
        storage=dataset.artifact.storage,
        tree=spec,
        parents=[dataset.artifact.manifest_key],
        engine=spec.engine,
    )
    plan_build(snapshot, tree, build_data_parallel_spec(snapshot, request, spec))


def build_data_parallel_spec(
    snapshot: NamespaceSnapshot, request: StageRequest, spec: DatasetSpec | TreeSpec
) -> WorkloadSpec:
    """Return the WorkloadSpec for `request`, with the image and pod resources of `spec.engine`."""
    images = snapshot.config.images
    image = images.spark if spec.engine == "spark" else images.service
    return WorkloadSpec(request, image, spec.pod_resources, deadline_seconds=spec.deadline)


def plan_model(
    snapshot: NamespaceSnapshot,
    model: ModelPlan,
    trees: dict[str, TreePlan],
    models: dict[str, ModelPlan],
    slots: TrainingSlots,
) -> None:
    """Plan the training Job of `model`. A tree's root model must be planned before its other models."""
    if not (spec := model.spec):
        return
    tree = trees.get(spec.tree_ref.name)
    if not tree or not tree.artifact:
        report_parent_not_ready(model, tree, f"ClusterTree {spec.tree_ref.name}")
        return
    if spec.node not in _get_model_nodes(tree):
        message = f"{tree.display_name} has no model node {spec.node}."
        model.state = ResourceState(ResourcePhase.BLOCKED, "NoSuchNode", message)
        return
    if model is _get_node_model(tree, spec.node, models):
        model.retry_annotations += tree.retry_annotations
        if tree.is_suspended:
            model.blocked_by = tree.blocked_by
        if spec != _build_model_spec(tree, spec.node, model):
            message = f"Applying the modelTemplate of {tree.display_name}."
            model.state = tree.blocked_by or ResourceState(ResourcePhase.WORKING, "Updating", message)
            return
    parents = [tree.artifact.manifest_key]
    if spec.node != ROOT:
        root_model = _get_node_model(tree, ROOT, models)
        if not root_model or not root_model.artifact:
            report_parent_not_ready(model, root_model, f"ClusterModel {_build_model_name(tree, ROOT)}")
            return
        parents.append(root_model.artifact.manifest_key)
    request = StageRequest(storage=tree.artifact.storage, model=spec, parents=parents)
    placement = {key: value for key in ("nodeSelector", "tolerations") if (value := spec.to_json_dict()[key])}
    model.blocked_by = model.blocked_by or slots.get_queued_state()
    image = snapshot.config.images.trainer
    plan_build(
        snapshot, model, WorkloadSpec(request, image, spec.resources, spec.gpus, placement, spec.deadline)
    )
    for job in model.workloads:
        if not snapshot.get_object(JOB, job["metadata"]["name"]):
            slots.acquire(job["metadata"]["name"])


def plan_tree_models(snapshot: NamespaceSnapshot, tree: TreePlan, models: dict[str, ModelPlan]) -> None:
    """Plan the ClusterModel objects of `tree`, root first, and aggregate their states into its state."""
    if not tree.artifact:
        tree.update_status(models=None, devices=None)
        return
    nodes = _get_model_nodes(tree)
    node_models = {node: model for node in nodes if (model := _get_node_model(tree, node, models))}
    trained_models = [model for model in node_models.values() if model.artifact]
    is_root_trained = ROOT in node_models and node_models[ROOT].artifact
    tree.children += [
        MODEL.build_object(
            build_child_metadata(tree.body, _build_model_name(tree, node)),
            spec=_build_model_spec(tree, node, node_models.get(node)).to_json_dict(),
        )
        for node in nodes
        if node == ROOT or is_root_trained or node in node_models
    ]
    desired_names = {_build_model_name(tree, node) for node in nodes}
    tree.obsolete_children += [
        body
        for body in snapshot.list_owned(MODEL, tree.body)
        if body["metadata"]["name"] not in desired_names
    ]

    summaries = [model.status.summary for model in trained_models if model.status.summary]
    devices = ", ".join(sorted({summary.device for summary in summaries}))
    tree.update_status(models=f"{len(trained_models)}/{len(nodes)}", devices=devices or None)
    worst_model = max(node_models.values(), key=lambda model: model.state.phase, default=None)
    if worst_model and worst_model.state.phase > ResourcePhase.WORKING:
        tree.state = worst_model.state.prefix_message(worst_model.display_name)
    elif len(trained_models) < len(nodes):
        message = f"{len(trained_models)} of {len(nodes)} models are trained."
        tree.state = ResourceState(ResourcePhase.WORKING, "Training", message)
    else:
        warnings = sorted({warning for summary in summaries for warning in summary.warnings})
        tree.state = replace(tree.state, message=" ".join([tree.state.message, *warnings]))
    apply_api_errors(snapshot, tree)
    apply_suspension(snapshot, tree)


def get_trained_artifacts(tree: TreePlan, models: dict[str, ModelPlan]) -> list[CurrentArtifact] | None:
    """Return the tree's artifact followed by those of its models, or None if any is not current."""
    if not tree.artifact:
        return None
    nodes = _get_model_nodes(tree)
    model_artifacts = [
        model.artifact for node in nodes if (model := _get_node_model(tree, node, models)) and model.artifact
    ]
    return [tree.artifact, *model_artifacts] if len(model_artifacts) == len(nodes) else None


def _get_model_nodes(tree: TreePlan) -> list[str]:
    return tree.status.summary.model_nodes if tree.status.summary else []


def _build_model_name(tree: TreePlan, node: str) -> str:
    # Without the "node-" infix, node 1-0 of tree "a" and node 0 of tree "a-1" would have the same name.
    return build_child_name(tree.name, f"node-{node}")


def _build_model_spec(tree: TreePlan, node: str, model: ModelPlan | None) -> ModelSpec:
    """Return the spec from the tree's modelTemplate, preserving the `suspend` that a user set on `model`."""
    assert tree.spec
    suspend = bool(model and model.body["spec"].get("suspend"))
    template = dict(tree.spec.model_template)
    return ModelSpec(**template, tree_ref=ObjectReference(name=tree.name), node=node, suspend=suspend)


def _get_node_model(tree: TreePlan, node: str, models: dict[str, ModelPlan]) -> ModelPlan | None:
    model = models.get(_build_model_name(tree, node))
    return model if model and get_label(model.body, OWNER_LABEL) == tree.uid else None
