"""Samples of every object variant that the operator creates, as input for the admission policy tests."""

from idsoperator.limits import LIMIT_PREFIX
from tests.operator.fake_cluster import SPECS, FakeCluster, get_stage_request

SECRET_REF = {"name": "other"}
NON_DEFAULT_SPECS = {
    "IDSDataset": {
        "engine": "local",
        "storage": {
            "url": "az://ids/$(VARIABLE)",
            "endpoint": "https://blob.example.org",
            "secretRef": SECRET_REF,
        },
        "deletionPolicy": "Delete",
        "sources": [{"url": "az://ids/captures/", "label": "benign"}],
    },
    "ClusterTree": {
        "engine": "local",
        "modelTemplate": {
            "gpus": 1,
            "nodeSelector": {"pool": "a"},
            "tolerations": [{"key": "nvidia.com/gpu"}],
        },
    },
    "Detector": {
        "inputs": [{"url": "az://ids/sensors/"}],
        "http": {"tokenSecretRef": SECRET_REF, "replicas": 2},
        "sinks": [{"url": "https://siem.example.org/", "secretRef": SECRET_REF}],
    },
}


def collect_created_objects(config):
    """Run a default and a non-default pipeline with `config`, and return the objects that were created."""
    bodies = []
    for specs in ({}, NON_DEFAULT_SPECS):
        cluster = FakeCluster()
        cluster.config = config
        cluster.namespace["metadata"]["annotations"] = {f"{LIMIT_PREFIX}totalCpu": "64"}
        for kind in SPECS:
            cluster.apply_resource(kind, **specs.get(kind, {}))
        cluster.run_pipeline()
        assert cluster.is_all_ready()
        if specs:
            cluster.objects["IDSDataset", "web"]["metadata"]["deletionTimestamp"] = cluster.now.isoformat()
            cluster.reconcile_until_stable()
            assert any("sweep" in get_stage_request(job) for job in cluster.get_objects("Job"))
        bodies += [body for verb, body in cluster.writes if verb == "create"] + cluster.events[:1]
    return bodies
