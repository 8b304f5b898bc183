"""The ClusterTree stage: cluster the training rows into a tree, and store the rows by leaf."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import safetensors.numpy

from idscore.api.model import ROOT
from idscore.api.stage_request import TreeSummary
from idscore.api.tree import TreeSpec
from idscore.artifacts.repository import (
    Artifact,
    ArtifactFile,
    ArtifactRepository,
    BuildAttempt,
    to_parquet,
    to_safetensors,
)
from idscore.clustering.algorithms import ClusteringAlgorithm, create_algorithm
from idscore.clustering.projection import RowProjector
from idscore.clustering.tree import ClusterHierarchy, get_node_path
from idscore.clustering.tree_builder import build_hierarchy, compute_purity
from idscore.engines.base import Engine, split_into_batches
from idscore.engines.shuffle import SCRATCH_DIRECTORY
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN, MIN_WEIGHT_COLUMN
from idscore.features.encoder import Encoder
from idscore.features.labelled_examples import get_attack_mask
from idscore.features.splitting import TRAIN, VALIDATION
from idscore.records.arrow_conversion import to_numpy, to_single_batch
from idscore.records.schema import LABEL
from idscore.stages.dataset.build import delete_scratch_files

SAMPLE_ROWS = 131_072
"""Approximate size of the sample that determines the tree's structure."""
FULL_ITERATIONS = 2
"""Clustering iterations over all training rows, after convergence on the sample."""
MIN_CLASS_ROWS = 5
"""A node with fewer benign rows or fewer attacks than this uses its parent's model."""


def build_tree(spec: TreeSpec, dataset: Artifact, repository: ArtifactRepository, engine: Engine) -> Artifact:
    """Return the tree artifact for `spec` and `dataset`, and build it unless `repository` already has it."""
    attempt = repository.start_attempt("trees", spec.get_identity_fields(), [dataset.ref])
    if completed := attempt.find_completed_artifact():
        return completed
    encoder = Encoder.load(dataset.read)
    file_names = dataset.list_files(f"{TRAIN}/") + dataset.list_files(f"{VALIDATION}/")
    try:
        store_points = partial(_store_points, attempt, dataset, encoder)
        engine.map("Projecting rows", store_points, split_into_batches(file_names))
        tree = _fit_tree(spec, attempt, dataset, engine)
        columns = [*encoder.columns, LABEL, COUNT_COLUMN, KEY_COLUMN, MIN_WEIGHT_COLUMN]
        write_leaves = partial(_write_leaves, attempt, dataset, columns, tree)
        partitions = engine.map("Sorting rows by leaf", write_leaves, file_names)
    finally:
        delete_scratch_files(attempt)
    training_partitions = [
        partition for name, partition in zip(file_names, partitions, strict=True) if name.startswith(TRAIN)
    ]
    class_counts = {
        node: np.sum([partition.class_counts[node] for partition in training_partitions], axis=0)
        for node in tree.list_nodes()
    }
    nodes = {
        node: {
            "benign": int(counts[0]),
            "attacks": int(counts[1]),
            "purity": compute_purity(counts, class_counts[ROOT]),
            "benignRecords": sum(partition.benign_record_counts[node] for partition in training_partitions),
        }
        for node, counts in class_counts.items()
    }
    summary = TreeSummary(
        nodes=len(nodes),
        depth=max(len(get_node_path(node)) for node in nodes) - 1,
        model_nodes=[
            node for node, counts in class_counts.items() if node == ROOT or counts.min() >= MIN_CLASS_ROWS
        ],
    )
    files = [file for partition in partitions for file in partition.files] + attempt.write_files(tree.dump())
    return attempt.commit(files, summary.to_json_dict(), {"nodes": nodes})


def open_parent_dataset(tree: Artifact, repository: ArtifactRepository) -> Artifact:
    """Open the dataset that `tree` was built from."""
    return repository.open(tree.manifest["inputs"][0])


def list_node_files(tree: Artifact, node: str, split: str) -> list[str]:
    """Return the files of `split` under `node`, sorted by partition so that a prefix samples all leaves."""
    leaves = ClusterHierarchy.load(tree.read).list_leaves(node)
    names = [name for leaf in leaves for name in tree.list_files(f"{split}/leaf={leaf}/")]
    return sorted(names, key=lambda name: name.rsplit("/", 1)[1])


def _store_points(attempt: BuildAttempt, dataset: Artifact, encoder: Encoder, file_names: list[str]) -> None:
    """Cache the projected rows of each file in the store, because encoding is by far the costliest step."""
    for name in file_names:
        rows = to_single_batch(dataset.read_table(name, [*encoder.columns, LABEL]))
        points = RowProjector(encoder).project(encoder.encode(rows))
        url = attempt.get_file_url(f"{SCRATCH_DIRECTORY}/{name}")
        attempt.storage.write(url, to_safetensors({"points": points, "attacks": get_attack_mask(rows)}))


def _load_points(attempt: BuildAttempt, file_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the cached points, of shape (rows, dimensions), and the attack mask of `file_name`."""
    url = attempt.get_file_url(f"{SCRATCH_DIRECTORY}/{file_name}")
    arrays = safetensors.numpy.load(attempt.storage.read(url))
    return arrays["points"], arrays["attacks"]


def _sample_points(attempt: BuildAttempt, fraction: float, file_name: str) -> tuple[np.ndarray, np.ndarray]:
    points, is_attack = _load_points(attempt, file_name)
    sample_size = round(len(points) * fraction)
    return points[:sample_size], is_attack[:sample_size]


def _sum_cluster_statistics(
    attempt: BuildAttempt, algorithm: ClusteringAlgorithm, centroids: np.ndarray, file_names: list[str]
) -> np.ndarray:
    statistics = (
        algorithm.compute_statistics(_load_points(attempt, name)[0], centroids) for name in file_names
    )
    return reduce(np.add, statistics)


def _fit_tree(spec: TreeSpec, attempt: BuildAttempt, dataset: Artifact, engine: Engine) -> ClusterHierarchy:
    """Fit the hierarchy on a sample, after refining the root's centroids on all training rows."""
    file_names, row_count = dataset.list_files(f"{TRAIN}/"), sum(dataset.details["rows"][TRAIN].values())
    fractional_file_count = SAMPLE_ROWS / row_count * len(file_names)
    sampled_names = file_names[: int(np.ceil(fractional_file_count))]
    samples = [
        _sample_points(attempt, fractional_file_count / len(sampled_names), name) for name in sampled_names
    ]
    points, is_attack = (np.concatenate(arrays) for arrays in zip(*samples, strict=True))
    algorithm = create_algorithm(spec)
    centroids = algorithm.fit(points, spec.clusters, np.random.default_rng(spec.seed))
    for _ in range(FULL_ITERATIONS if len(points) < row_count else 0):
        step = partial(_sum_cluster_statistics, attempt, algorithm, centroids)
        statistics = engine.map("Clustering", step, split_into_batches(file_names))
        centroids = algorithm.update_centroids(np.sum(statistics, axis=0), centroids)
    sampled_fraction = len(points) / row_count
    return build_hierarchy(points, is_attack, centroids, spec, sampled_fraction)


@dataclass(frozen=True)
class _LeafPartition:
    """The leaf files written for one dataset file, and its counts by node."""

    files: list[ArtifactFile]
    class_counts: dict[str, np.ndarray]
    """Distinct rows: [benign, attack]."""
    benign_record_counts: dict[str, int]
    """Benign records, including duplicates."""


def _write_leaves(
    attempt: BuildAttempt, dataset: Artifact, columns: list[str], tree: ClusterHierarchy, file_name: str
) -> _LeafPartition:
    """Write the rows of `file_name` to one file for each leaf, with those of `columns` that it has."""
    rows = to_single_batch(dataset.read_table(file_name, columns))
    points, is_attack = _load_points(attempt, file_name)
    node_indices = tree.route_points(points)
    benign_record_counts = to_numpy(rows[COUNT_COLUMN], 0) * ~is_attack
    split, base_name = file_name.split("/")
    files = [
        attempt.write(f"{split}/leaf={leaf}/{base_name}", to_parquet(pa.table(rows.take(node_indices[leaf]))))
        for leaf in tree.list_leaves()
        if len(node_indices[leaf])
    ]
    return _LeafPartition(
        files,
        {node: np.bincount(is_attack[indices], minlength=2) for node, indices in node_indices.items()},
        {node: int(benign_record_counts[indices].sum()) for node, indices in node_indices.items()},
    )
