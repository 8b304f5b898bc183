import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from idscore.api.tree import TreeSpec
from idscore.clustering.kmeans import fit_kmeans
from idscore.clustering.tree import ClusterHierarchy, get_node_path
from idscore.clustering.tree_builder import agglomerate_centroids, build_hierarchy, compute_purity


def test_compute_purity_balances_classes():
    assert compute_purity(np.array([970, 30]), totals=np.array([9700, 300])) == pytest.approx(0.5)


def test_agglomerate_centroids_matches_scipy_average_linkage():
    centroids = np.random.default_rng(1).integers(256, size=(12, 6)).astype(np.uint8)
    expected = fcluster(linkage(centroids.astype(float), "average", "cityblock"), 3, "maxclust")
    assert adjusted_rand_score(expected, agglomerate_centroids(centroids, np.ones(12), 3, 0)) == 1


def build_sample_hierarchy(**settings):
    """Return points that form one benign and one mixed cluster, and their hierarchy."""
    rng = np.random.default_rng(0)
    points = rng.integers(256, size=(4000, 32)).astype(np.uint8)
    points[:2000] //= 16
    is_attack = np.r_[np.zeros(2000, bool), rng.random(2000) < 0.9]
    spec = TreeSpec(dataset_ref={"name": "a"}, clusters=2, purity=0.99, **settings)
    return points, build_hierarchy(points, is_attack, fit_kmeans(points, 2, rng), spec, sample_fraction=1)


def test_build_hierarchy_splits_only_mixed_cluster_and_routes_each_point_to_one_leaf():
    points, hierarchy = build_sample_hierarchy(min_rows=100)
    members, leaves = (
        ClusterHierarchy.load(hierarchy.dump().__getitem__).route_points(points),
        hierarchy.list_leaves(),
    )
    assert sorted(np.concatenate([members[leaf] for leaf in leaves])) == list(range(4000))
    assert max(len(get_node_path(node)) for node in hierarchy.list_nodes()) == 4
    assert min(len(members[leaf]) for leaf in leaves) >= 100
    (pure_leaf,) = (leaf for leaf in leaves if 0 in members[leaf])
    assert get_node_path(pure_leaf) == ["root", pure_leaf]


@pytest.mark.parametrize(
    ("settings", "node_count"), [({"max_depth": 0}, 1), ({"max_nodes": 6}, 5), ({"min_rows": 3000}, 1)]
)
def test_build_hierarchy_respects_spec_limits(settings, node_count):
    _, hierarchy = build_sample_hierarchy(**{"min_rows": 50, **settings})
    assert len(hierarchy.list_nodes()) == node_count
