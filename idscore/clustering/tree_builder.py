"""Builds the cluster hierarchy by repeatedly splitting the cluster with the most class overlap."""

import numpy as np

from idscore.api.model import ROOT
from idscore.api.tree import TreeSpec
from idscore.clustering.algorithms import create_algorithm
from idscore.clustering.tree import (
    ClusterHierarchy,
    ClusterSplit,
    assign_to_centroids,
    get_child_name,
    get_node_path,
)

MICRO_CLUSTER_COUNT = 8


def compute_class_fractions(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return a cluster's fraction of all benign rows and of all attacks.

    Both arguments are (benign, attack) row counts. By raw counts, imbalanced data would always look pure.
    """
    return counts / np.maximum(totals, 1)


def compute_purity(counts: np.ndarray, totals: np.ndarray) -> float:
    """Return a cluster's class-balanced purity, from 0.5 to 1. See `compute_class_fractions`."""
    fractions = compute_class_fractions(counts, totals)
    return float(fractions.max() / fractions.sum()) if fractions.any() else 1.0


def agglomerate_centroids(
    centroids: np.ndarray, sizes: np.ndarray, max_groups: int, min_group_size: float, norm: int = 1
) -> np.ndarray:
    """Return each centroid's group index, by average linkage. `sizes` are the centroids' point counts."""
    distances = np.linalg.norm(centroids[:, None].astype(np.int32) - centroids[None], norm, axis=2)
    groups = np.arange(len(centroids))
    while groups.max() > 0:
        weights = (groups == np.arange(groups.max() + 1)[:, None]) * np.maximum(sizes, 1e-9)
        group_sizes = weights.sum(axis=1)
        linkage = weights @ distances @ weights.T / np.outer(group_sizes, group_sizes)
        np.fill_diagonal(linkage, np.inf)
        if group_sizes.min() < min_group_size:
            source_group = group_sizes.argmin()
        elif len(group_sizes) > max_groups:
            source_group = linkage.min(axis=1).argmin()
        else:
            break
        merged = np.where(groups == source_group, linkage[source_group].argmin(), groups)
        groups = np.unique(merged, return_inverse=True)[1]
    return groups.astype(np.int32)


def build_hierarchy(
    points: np.ndarray,
    is_attack: np.ndarray,
    root_centroids: np.ndarray,
    spec: TreeSpec,
    sample_fraction: float,
) -> ClusterHierarchy:
    """Build the hierarchy on `points`, a `sample_fraction` of the training rows.

    `root_centroids` split the root. The centroids of the other nodes are fitted here.
    """
    algorithm, rng = create_algorithm(spec), np.random.default_rng(spec.seed)
    totals, min_size = np.bincount(is_attack, minlength=2), spec.min_rows * sample_fraction
    splits: dict[str, ClusterSplit] = {}
    pending, node_count = {ROOT: (np.inf, np.arange(len(points)))}, 1  # Node name -> (priority, rows).
    while pending and node_count + 2 <= spec.max_nodes:
        node = max(pending, key=lambda name: pending[name][0])
        rows = pending.pop(node)[1]
        if len(get_node_path(node)) > spec.max_depth:
            continue
        node_points, norm = points[rows], algorithm.norm
        centroids = root_centroids if node == ROOT else algorithm.fit(node_points, MICRO_CLUSTER_COUNT, rng)
        sizes = np.bincount(assign_to_centroids(node_points, centroids, norm), minlength=len(centroids))
        max_children = min(len(centroids) if node == ROOT else 2, spec.max_nodes - node_count)
        split = ClusterSplit(
            centroids, agglomerate_centroids(centroids, sizes, max_children, min_size, norm), norm
        )
        if not split.child_indices.any():
            continue
        splits[node] = split
        for child_index, members in enumerate(split.partition_points(node_points)):
            counts = np.bincount(is_attack[rows[members]], minlength=2)
            node_count += 1
            if compute_purity(counts, totals) < spec.purity:
                priority = compute_class_fractions(counts, totals).min()
                pending[get_child_name(node, child_index)] = (priority, rows[members])
    return ClusterHierarchy(splits)
