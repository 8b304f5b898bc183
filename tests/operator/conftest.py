import pytest

from tests.operator.fake_cluster import SPECS, FakeCluster


@pytest.fixture
def cluster():
    """A FakeCluster with a dataset, a tree and a Detector named "web", before any workload has run."""
    cluster = FakeCluster()
    for kind in SPECS:
        cluster.apply_resource(kind)
    return cluster


@pytest.fixture
def ready_cluster(cluster):
    """The `cluster` fixture after all stages have succeeded and all resources are Ready."""
    cluster.run_pipeline()
    assert cluster.is_all_ready()
    return cluster
