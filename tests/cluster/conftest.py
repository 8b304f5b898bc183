"""Installs the chart on the cluster started by the `run` script, and runs one pipeline until it is Ready."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import pytest

from tests.cluster.fake_spark_operator import install_crd, run_fake_spark_operator
from tests.cluster.kubectl import NODE_ADDRESS, REPOSITORY, NamespaceClient, get_state_directory, run_kubectl
from tests.cluster.manual import run_manual_block
from tests.cluster.operator_pods import assert_no_operator_errors

RESTRICTED = "pod-security.kubernetes.io/enforce=restricted"


@dataclass(frozen=True)
class ClusterBucket:
    """A bucket with the endpoint and credentials that pods use."""

    bucket: str
    endpoint: str
    credentials: dict

    def to_storage_spec(self, secret="store"):
        return {"url": f"{self.bucket}/artifacts", "endpoint": self.endpoint, "secretRef": {"name": secret}}


@dataclass(frozen=True)
class DeployedPipeline:
    tenant: NamespaceClient
    manifest: str
    pods: list
    """The last state of every pod that ran, in order of creation. The operator has deleted most."""


@pytest.fixture(scope="session")
def operator():
    run_kubectl("create", "namespace", "idscore-system")
    run_kubectl("label", "namespace", "idscore-system", RESTRICTED)
    run_manual_block("docs/kubernetes.md", "helm install")
    namespace = NamespaceClient("idscore-system")
    yield namespace
    assert_no_operator_errors(namespace)


def create_namespace(name):
    run_kubectl("create", "namespace", name)
    run_kubectl("label", "namespace", name, RESTRICTED)
    return NamespaceClient(name)


@cache
def forward_port(port):
    """Forward `port` on the node address to loopback, and return the HOST:PORT that pods use."""
    get_state_directory()  # Asserts that the rule below is added in the test cluster's network namespace.
    rule = f"-d {NODE_ADDRESS} -p tcp --dport {port} -j DNAT --to-destination 127.0.0.1:{port}"
    subprocess.run(["iptables", "-t", "nat", "-A", "PREROUTING", *rule.split()], check=True)
    subprocess.run(["sysctl", "-qw", "net.ipv4.conf.cni0.route_localnet=1"], check=True)
    return f"{NODE_ADDRESS}:{port}"


@pytest.fixture(scope="session")
def install_spark_crd(shared_directory):
    return lambda: install_crd(shared_directory)


@pytest.fixture(scope="session")
def spark_operator(operator, install_spark_crd, tmp_path_factory):
    install_spark_crd()
    with run_fake_spark_operator(tmp_path_factory.mktemp("spark-submit")):
        yield


@pytest.fixture(scope="session")
def store(minio, shared_directory):
    """MinIO, with the CSIC 2010 captures under <bucket>/captures."""
    bucket = minio.create_bucket()
    for capture in (shared_directory / "data/benchmarks/csic2010").iterdir():
        minio.storage.write(f"{bucket}/captures/{capture.name}", capture.read_bytes())
    return ClusterBucket(bucket, f"http://{forward_port(minio.port)}", minio.credentials)


@pytest.fixture(scope="session")
def set_gpus():
    """A function that sets the node's advertised GPU count. Pods are scheduled but get no device."""

    def set_gpus(gpu_count):
        gpus = {"nvidia.com/gpu": str(gpu_count)}
        patch = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
        run_kubectl("patch", "node", "node1", "--subresource=status", "--type=merge", "--patch", patch)

    return set_gpus


@contextmanager
def record_pods(namespace, path):
    """Yield a list that, on exit, contains the last state of each pod seen in `namespace`."""
    pods = []
    watch = f"/api/v1/namespaces/{namespace.name}/pods?watch=true"
    command = ["kubectl", "--kubeconfig", get_state_directory() / "admin.kubeconfig", "get", "--raw", watch]
    with path.open("w") as file, subprocess.Popen(command, stdout=file) as watcher:
        try:
            yield pods
        finally:
            watcher.terminate()
    events = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    pods += {event["object"]["metadata"]["uid"]: event["object"] for event in events}.values()


@pytest.fixture(scope="session")
def pipeline(spark_operator, store, set_gpus, tmp_path_factory):
    tenant, directory = NamespaceClient("acme"), tmp_path_factory.mktemp("checkout")
    example = shutil.copytree(REPOSITORY / "examples", directory / "examples") / "cluster-csic2010.yaml"
    manifest = example.read_text()
    for original, replacement in {
        "s3://ids": store.bucket,
        "https://minio.example.org": store.endpoint,
        "captures/train-": "captures/test-",  # A quarter of the size.
        "gpus: 0": "gpus: 1",
    }.items():
        manifest = manifest.replace(original, replacement)
    example.write_text(manifest)
    set_gpus(1)
    with record_pods(tenant, directory / "events") as pods:
        run_manual_block("docs/kubernetes.md", "create secret", directory=directory, **store.credentials)
        extra_key = {"stringData": {"PYTHONPATH": "/no-other-key-may-reach-a-pod"}}
        tenant.run_kubectl("patch", "secret/store", "--patch", json.dumps(extra_key))
        tenant.wait_for_reason("detector/web", "Ready", timeout_seconds=900)
    run_manual_block("docs/kubernetes.md", "--for=condition=Ready", directory=directory)
    return DeployedPipeline(tenant, manifest, pods)
