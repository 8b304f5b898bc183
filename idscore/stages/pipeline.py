"""Execution of all four stages in one process, for every resource in a set of manifests."""

from dataclasses import dataclass, field
from functools import partial

from idscore.api.common import StorageSpec
from idscore.api.manifests import Manifests
from idscore.api.model import ROOT, ModelTemplate
from idscore.artifacts.repository import Artifact, ArtifactRepository
from idscore.engines.base import Engine
from idscore.engines.local import LocalEngine
from idscore.models.base import check_estimators_available
from idscore.stages.dataset.build import build_dataset
from idscore.stages.detector.build import build_detector
from idscore.stages.model import build_model
from idscore.stages.tree import build_tree
from idscore.storage.filesystem import create_private_directory
from idscore.storage.router import Storage


@dataclass
class PipelineArtifacts:
    """The artifacts of a pipeline run, keyed by resource name."""

    datasets: dict[str, Artifact] = field(default_factory=dict)
    trees: dict[str, Artifact] = field(default_factory=dict)
    models: dict[str, list[Artifact]] = field(default_factory=dict)
    """Keyed by the name of the models' tree."""
    detectors: dict[str, Artifact] = field(default_factory=dict)


def open_repository(spec: StorageSpec) -> ArtifactRepository:
    """Return the repository at `spec.url`, with the claim of a local run."""
    return ArtifactRepository(Storage.from_spec(spec), spec.url)


def build_models(template: ModelTemplate, tree: Artifact, repository: ArtifactRepository) -> list[Artifact]:
    """Build the root's model and then, in parallel, those of the other model nodes. The root's is first."""
    root = build_model(template, ROOT, tree, None, repository)
    step = partial(build_model, template, tree=tree, root=root, repository=repository)
    return [root, *LocalEngine().map("Training the clusters", step, tree.summary["modelNodes"][1:])]


def run_pipeline(manifests: Manifests, engine: Engine) -> PipelineArtifacts:
    """Build or reuse the artifact of every resource in `manifests`. `engine` runs datasets and trees."""
    for tree_spec in manifests.trees.values():
        check_estimators_available(tree_spec.model_template.candidates)
    artifacts = PipelineArtifacts()
    repositories = {name: open_repository(spec.storage) for name, spec in manifests.datasets.items()}
    for name, dataset_spec in manifests.datasets.items():
        create_private_directory(dataset_spec.storage.url)
        artifacts.datasets[name] = build_dataset(dataset_spec, repositories[name], engine)
    for name, tree_spec in manifests.trees.items():
        dataset_name = tree_spec.dataset_ref.name
        repository = repositories[dataset_name]
        artifacts.trees[name] = build_tree(tree_spec, artifacts.datasets[dataset_name], repository, engine)
        artifacts.models[name] = build_models(tree_spec.model_template, artifacts.trees[name], repository)
    for name, detector_spec in manifests.detectors.items():
        tree_name = detector_spec.tree_ref.name
        repository = repositories[manifests.trees[tree_name].dataset_ref.name]
        artifacts.detectors[name] = build_detector(
            detector_spec, artifacts.trees[tree_name], artifacts.models[tree_name], repository
        )
    return artifacts
