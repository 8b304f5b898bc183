"""API server validation by the CRD schemas alone. No pod runs."""

import json

import pytest

from idscore.api.common import API_VERSION
from idsoperator.kinds import get_kind
from tests.cluster.kubectl import REPOSITORY, run_client, run_kubectl
from tests.operator.fake_cluster import SPECS, STORAGE

SOURCE = {"url": "s3://acme/captures/"}
RULE = {"name": "scanner", "ports": [22]}
MAX_LENGTH_URL = f"az://acme/{'x' * 2038}"


@pytest.fixture(scope="module", autouse=True)
def crds():
    # The API server rejects a CRD whose CEL rules exceed the cost budget.
    run_kubectl("apply", "--server-side", "--force-conflicts", "--filename", REPOSITORY / "crds")
    run_kubectl("wait", "--for=condition=Established", "--filename", REPOSITORY / "crds")


def submit_dry_run(kind, change):
    body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "a"}, "spec": SPECS[kind] | change}
    result = run_client(
        "kubectl", "create", "--dry-run=server", "--filename=-", stdin=json.dumps(body), check=False
    )
    return body, result


def build_toleration_spec(**toleration):
    return {"modelTemplate": {"tolerations": [toleration]}}


@pytest.mark.parametrize(
    ("kind", "change", "expected_message"),
    [
        ("IDSDataset", {"storage": STORAGE | {"url": "/tmp/store"}}, "a store's URL"),
        ("IDSDataset", {"sources": [{"url": "file:///data"}]}, "sources[0].url"),
        ("IDSDataset", {"sources": [SOURCE | {"labelsFrom": "labels.csv"}]}, "sources[0].labelsFrom"),
        ("IDSDataset", {"cases": [{"url": "cases"}]}, "cases[0].url"),
        ("IDSDataset", {"verdictsFrom": "https://example.org/a"}, "a store's URL"),
        ("IDSDataset", {"spark": {"memory": "1023Mi"}}, "at least 1Gi"),
        ("IDSDataset", {"schedule": "daily"}, "spec.schedule"),
        ("ClusterTree", {"spark": {"memory": "512Mi"}}, "at least 1Gi"),
        ("ClusterTree", build_toleration_spec(operator="Exists"), "key: Required"),
        ("ClusterTree", build_toleration_spec(key="", operator="Exists"), "tolerations[0].key"),
        ("ClusterTree", build_toleration_spec(key="pool", operator="Exists", value="a"), "takes no value"),
        ("Detector", {"inputs": [{"url": "-"}]}, "a store's URL"),
        ("Detector", {"sinks": [{"url": "alerts"}]}, "a webhook's"),
        ("Detector", {"suppress": [{"name": "all", "ports": []}]}, "would hide everything"),
        ("Detector", {"suppress": [RULE, RULE]}, "share a name"),
    ],
)
def test_api_server_rejects_invalid_spec(kind, change, expected_message):
    _, result = submit_dry_run(kind, change)
    assert result.returncode and expected_message in result.stderr


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("IDSDataset", {"spark": {"memory": "1024Mi"}, "schedule": "0 3 * * MON", "verdictsFrom": None}),
        (
            "IDSDataset",
            {"spark": {}, "sources": [{"url": MAX_LENGTH_URL, "labelsFrom": MAX_LENGTH_URL}] * 256},
        ),
        ("ClusterTree", build_toleration_spec(key="pool", value="a") | {"engine": "local", "suspend": True}),
        ("ClusterTree", build_toleration_spec(key="example.org/pool", operator="Exists", value=None)),
        ("Detector", {"sinks": [{"url": "-"}, {"url": "HTTPS://example.org/a"}, {"url": "az://acme/a"}]}),
        ("Detector", {"suppress": [RULE | {"name": f"{index:063}"} for index in range(256)]}),
    ],
)
def test_api_server_accepts_valid_spec_up_to_maximum_size(kind, change):
    body, result = submit_dry_run(kind, change)
    assert result.returncode == 0, result.stderr
    get_kind(body).spec_class.model_validate(body["spec"])
