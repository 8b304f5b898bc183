"""Each failure is reported in the status of the resource that it blocks."""

import gzip
import json
import re
import subprocess

import pytest

from tests.cluster.conftest import create_namespace
from tests.cluster.kubectl import get_condition, run_client, run_kubectl, wait_for_cluster
from tests.cluster.manual import run_manual_block
from tests.tables import write_traffic

pytestmark = pytest.mark.timeout(3600)  # Includes the setup of shared fixtures.

SMALL_SPARK_SPEC = {"executors": 1, "cpu": "200m", "memory": "1Gi"}


@pytest.fixture
def namespace(operator, request):
    name = request.node.name.replace("_", "-")[5:45].strip("-")
    yield create_namespace(name)
    run_kubectl("delete", "idscore", "--all", "--namespace", name)


@pytest.fixture
def tenant(namespace):
    run_kubectl("label", "namespace", namespace.name, "idscore.dev/tenant=true")
    return namespace


@pytest.fixture
def apply_extra_model(pipeline):
    """Adds a ClusterModel to the finished tree: the cheapest way to get a Job."""
    spec = {"treeRef": {"name": "web"}, "node": "root", "epochs": 1, "candidates": ["network"]}
    yield lambda **fields: pipeline.tenant.apply("ClusterModel", "extra", **spec | fields)
    pipeline.tenant.run_kubectl("delete", "clustermodel/extra")
    wait_for_cluster(lambda: not pipeline.tenant.get("pods", "--selector=idscore.dev/run"))


def apply_dataset(namespace, store, source="captures/", **fields):
    sources = [{"url": f"{store.bucket}/{source}"}]
    fields = fields or {"engine": "local", "resources": {"cpu": "200m"}}
    return namespace.apply("IDSDataset", "web", storage=store.to_storage_spec(), sources=sources, **fields)


def test_schema_violation_is_rejected_on_apply(namespace):
    body = {"apiVersion": "idscore.dev/v1alpha1", "kind": "Detector", "metadata": {"name": "web"}}
    for field, value in [("falsePositiveRate", 1), ("image", "other")]:
        manifest = json.dumps(body | {"spec": {"treeRef": {"name": "web"}, field: value}})
        result = run_client(
            "kubectl", "apply", "-n", namespace.name, "--filename=-", stdin=manifest, check=False
        )
        assert result.returncode and f"spec.{field}" in result.stderr


def test_detector_reports_missing_tenant_label_then_missing_parent(namespace):
    detector = namespace.apply("Detector", "web", treeRef={"name": "web"})
    assert "idscore.dev/tenant=true" in namespace.wait_for_reason(detector, "NotATenant")
    run_manual_block("docs/tenancy.md", "kubectl label", tenant=namespace.name)
    assert "no ClusterTree web" in namespace.wait_for_reason(detector, "ParentNotFound")
    assert "idscore-spark-driver" in namespace.run_kubectl("get", "rolebindings")


def test_limit_annotations_create_quotas_that_reject_excess_resources(tenant):
    def get_quota_limits():
        return {
            key: limit
            for quota in tenant.get("quota")
            for key, limit in quota["status"].get("hard", {}).items()
        }

    run_manual_block("docs/tenancy.md", "kubectl annotate", tenant=tenant.name)
    run_kubectl("annotate", "namespace", tenant.name, "limits.idscore.dev/maxResources=1")
    expected = {"requests.memory": "512Gi", "count/detectors.idscore.dev": "1"}
    wait_for_cluster(lambda: get_quota_limits().items() >= expected.items())
    tenant.apply("Detector", "one", treeRef={"name": "web"})
    with pytest.raises(AssertionError, match="exceeded quota: idscore-resources"):
        tenant.apply("Detector", "two", treeRef={"name": "web"})


def test_missing_spark_operator_is_reported_and_driver_failure_propagates(
    tenant, store, spark_operator, install_spark_crd
):
    run_kubectl("delete", "crd", "sparkapplications.sparkoperator.k8s.io")
    tenant.create_secret("store", store.credentials)
    detector = tenant.apply("Detector", "web", treeRef={"name": "web"})
    tenant.apply("ClusterTree", "web", datasetRef={"name": "web"})
    dataset = apply_dataset(tenant, store, "$(AWS_SECRET_ACCESS_KEY)/", spark=SMALL_SPARK_SPEC)
    assert "Install the Kubeflow Spark Operator" in tenant.wait_for_reason(dataset, "NoSparkOperator")

    # With the CRD installed, the driver runs, and its failure propagates to the dependent resources.
    install_spark_crd()
    message = tenant.wait_for_reason(detector, "Failed")
    assert message.startswith("ClusterTree web: IDSDataset web: ")
    assert "$(AWS_SECRET_ACCESS_KEY)" in message and store.credentials["AWS_SECRET_ACCESS_KEY"] not in message
    assert get_condition(tenant.get(detector), "Stalled")["status"] == "True"


def test_missing_secret_is_reported(tenant, store):
    message = tenant.wait_for_reason(apply_dataset(tenant, store), "MissingSecret")
    assert 'secret "store" not found' in message and "AWS_ACCESS_KEY_ID" in message


def test_wrong_credentials_fail_without_leaking_secret(tenant, store):
    tenant.create_secret("store", store.credentials | {"AWS_SECRET_ACCESS_KEY": "not-the-key"})
    message = tenant.wait_for_reason(apply_dataset(tenant, store), "Failed")
    assert "AWS_SECRET_ACCESS_KEY" in message and "not-the-key" not in message


def test_corrupt_input_is_reported_and_retry_succeeds_after_fix(tenant, store, minio, tmp_path):
    table, url = write_traffic(tmp_path / "flows.csv").read_bytes(), f"{store.bucket}/broken/flows.csv.gz"
    minio.storage.write(url, gzip.compress(table)[:-500])
    tenant.create_secret("store", store.credentials)
    dataset = apply_dataset(tenant, store, "broken/")
    assert url in tenant.wait_for_reason(dataset, "Failed")
    lines = run_manual_block("docs/failure-modes.md", "--types=Warning", tenant=tenant.name).splitlines()
    for marker in ("idsdataset.idscore.dev/web ", "Warning", "[pod/"):
        assert any(marker in line and url in line for line in lines), lines
    minio.storage.write(url, gzip.compress(table))
    run_manual_block("docs/failure-modes.md", "idscore.dev/retry", tenant=tenant.name)
    tenant.run_kubectl("wait", "--for=condition=Ready", dataset, "--timeout=180s")

    before = tenant.get(dataset)["status"]
    run_manual_block("docs/kubernetes.md", "idscore.dev/rescan", tenant=tenant.name)
    wait_for_cluster(lambda: tenant.get(dataset)["status"]["lastScan"] != before["lastScan"])
    assert tenant.get(dataset)["status"]["summary"] == before["summary"]


def test_evicted_training_pod_resumes_from_checkpoint(pipeline, apply_extra_model, store, minio):
    tenant, model = pipeline.tenant, apply_extra_model(epochs=150, seed=1, resources={"cpu": "200m"})
    directory = f"{store.bucket}/artifacts/models"
    wait_for_cluster(
        lambda: any(re.search("checkpoints/.*network", entry.url) for entry in minio.storage.list(directory)),
        240,
    )
    (name,) = [pod["metadata"]["name"] for pod in tenant.get("pods", "--selector=idscore.dev/run")]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    run_kubectl(
        "create", "--raw", f"/api/v1/namespaces/{tenant.name}/pods/{name}/eviction", "-f-", stdin=eviction
    )
    tenant.wait_for_reason(model, "Ready", timeout_seconds=300)
    assert "network" in tenant.get(model)["status"]["summary"]["resumed"]


def test_pod_timeout_reports_deadline_exceeded(pipeline, apply_extra_model):
    model = apply_extra_model(epochs=1000, deadline=10, resources={"cpu": "200m"})
    assert "Raise the deadline" in pipeline.tenant.wait_for_reason(model, "DeadlineExceeded")


def test_unavailable_gpu_reports_unschedulable(pipeline, apply_extra_model, set_gpus):
    set_gpus(0)
    message = pipeline.tenant.wait_for_reason(apply_extra_model(gpus=1), "Unschedulable")
    assert "Insufficient nvidia.com/gpu" in message and "set gpus to 0" in message


def test_oom_killed_model_recovers_with_more_memory(pipeline, apply_extra_model):
    model = apply_extra_model(resources={"cpu": "200m", "memory": "64Mi"})
    assert "out of memory at 64Mi" in pipeline.tenant.wait_for_reason(model, "OutOfMemory")
    pipeline.tenant.patch(model, resources={"memory": "2Gi"})
    assert "GPU" not in pipeline.tenant.wait_for_reason(model, "Ready")


def test_missing_image_reports_bad_image(pipeline, apply_extra_model):
    def rename_image(old, new):
        for arguments in (["tag", old, new], ["remove", old]):
            subprocess.run(["ctr", "-n", "k8s.io", "images", *arguments], check=True, capture_output=True)

    image, temporary_image = "localhost/idscore-trainer:1", "localhost/idscore-trainer:aside"
    rename_image(image, temporary_image)
    try:
        assert image in pipeline.tenant.wait_for_reason(
            apply_extra_model(resources={"cpu": "200m"}), "BadImage"
        )
    finally:
        rename_image(temporary_image, image)
