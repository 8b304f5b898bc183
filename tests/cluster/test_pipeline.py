"""End-to-end tests of one manifest, from real captures to alerts."""

import gzip
import json
import subprocess
import sys
import urllib.request

import jsonschema
import pytest

from tests.cluster.kubectl import get_condition, run_client, wait_for_cluster

pytestmark = pytest.mark.timeout(3600)  # Includes the setup of shared fixtures.

FOLLOWER_SELECTOR = "--selector=idscore.dev/service=web-follower"


def get_pod_role(pod):
    return pod["metadata"]["labels"].get("spark-role") or pod["spec"]["containers"][0]["image"]


def get_stage_request(pod):
    env = {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}
    return json.loads(env["IDSCORE_WORK"])


def list_training_pods(pipeline):
    return [pod for pod in pipeline.pods if get_pod_role(pod) == "localhost/idscore-trainer:1"]


def test_kubectl_wait_succeeds_for_every_resource(pipeline):
    output = pipeline.tenant.run_kubectl("wait", "--for=condition=Ready", "idscore", "--all", "--timeout=30s")
    assert len(output.splitlines()) == 3 + len(pipeline.tenant.get("clustermodels"))


def test_each_stage_runs_once_with_root_model_first(pipeline):
    nodes = pipeline.tenant.get("clustertree/web")["status"]["summary"]["modelNodes"]
    assert len(nodes) > 1
    assert [get_pod_role(pod) for pod in pipeline.pods] == [
        *["driver", "executor"] * 2,
        *["localhost/idscore-trainer:1"] * len(nodes),
        *["localhost/idscore-service:1"] * 2,
    ]
    root, *other_requests = map(get_stage_request, list_training_pods(pipeline))
    root_artifact = pipeline.tenant.get("clustermodel/web-node-root")["status"]["summary"]["artifact"]
    assert root["model"]["node"] == "root"
    assert {request["parents"][1] for request in other_requests} == {root_artifact}
    wait_for_cluster(lambda: not pipeline.tenant.get("jobs,sparkapplications"))


def test_only_spark_drivers_mount_token_and_root_filesystems_are_read_only(pipeline):
    for pod in pipeline.pods:
        (container,) = pod["spec"]["containers"]
        mounts_token = any("serviceaccount" in mount["mountPath"] for mount in container["volumeMounts"])
        assert mounts_token == (get_pod_role(pod) == "driver")
        assert container["securityContext"]["readOnlyRootFilesystem"]


def test_requested_but_missing_gpu_is_reported(pipeline):
    for pod in list_training_pods(pipeline):
        assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    for resource in pipeline.tenant.get("clustermodels,clustertrees"):
        assert "GPU was asked for and not found" in get_condition(resource, "Ready")["message"]
    assert "GPU was asked for" in pipeline.tenant.run_kubectl("events", "--types=Warning")


def test_kubectl_get_prints_state_and_metrics(pipeline):
    tenant = pipeline.tenant
    (dataset,), (tree,), (detector,) = map(tenant.get_table, ["idsdatasets", "clustertrees", "detectors"])
    models = tenant.get_table("clustermodels")
    print(tenant.run_kubectl("get", "idscore"))
    assert {(row["READY"], row["STATE"]) for row in [dataset, tree, detector, *models]} == {("True", "Ready")}
    assert int(dataset["ROWS"]) > int(dataset["ATTACKS"]) > 3_000
    assert dataset["NGRAMS"] == "4096"
    assert (tree["MODELS"], tree["DEVICES"]) == (f"{len(models)}/{len(models)}", "cpu")
    assert {(model["GPUS"], model["DEVICE"]) for model in models} == {("1", "cpu")}
    assert (
        float(detector["RECALL"].removesuffix("%")) > 70
        and float(detector["FP-RATE"].removesuffix("%")) < 0.5
    )
    assert detector["SERVING"] == tenant.get("detector/web")["status"]["summary"]["version"]


def test_detector_service_readiness_endpoint_returns_200(pipeline):
    address = pipeline.tenant.get("service/web-detector")["spec"]["clusterIP"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert opener.open(f"http://{address}:8080/readyz", timeout=30).status == 200


def test_uploaded_capture_produces_valid_eve_alerts(pipeline, store, minio, shared_directory):
    storage = minio.storage
    capture = storage.read(f"{store.bucket}/captures/train-attack.pcap.gz")
    storage.write(f"{store.bucket}/sensors/edge/0001.pcap.gz", capture)

    files = wait_for_cluster(lambda: storage.list(f"{store.bucket}/alerts/"))
    alerts = [json.loads(line) for file in files for line in storage.read(file.url).splitlines()]
    schema = json.loads(
        gzip.decompress((shared_directory / "schemas/suricata-eve.schema.json.gz").read_bytes())
    )
    validator = jsonschema.Draft202012Validator(schema)
    assert alerts
    for alert in alerts:
        validator.validate(alert)
        assert alert["event_type"] == "alert"
    assert ["web-attack"] in [alert["alert"]["metadata"]["family"] for alert in alerts]

    # Nothing was compiled at run time: the image's numba cache works with a read-only root filesystem.
    pipeline.tenant.run_kubectl(
        "exec", "deployment/web-follower", "--", "diff", "-rq", "/opt/idscore/numba-cache", "/tmp/numba"
    )


def test_local_run_of_same_manifest_matches_cluster_summaries(pipeline, store, shared_directory, tmp_path):
    (tmp_path / "captures").symlink_to(shared_directory / "data/benchmarks/csic2010")
    (tmp_path / "web.yaml").write_text(pipeline.manifest.replace(store.bucket, str(tmp_path)))
    result = subprocess.run(
        [sys.executable, "-m", "idscore", "run", tmp_path / "web.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr

    def read_local_summary(directory):
        (manifest,) = (tmp_path / "artifacts" / directory).glob("*/manifest-*.json")
        return json.loads(manifest.read_text())["summary"]

    for resource, directory in [("idsdataset/web", "datasets"), ("clustertree/web", "trees")]:
        cluster_summary = pipeline.tenant.get(resource)["status"]["summary"]
        assert read_local_summary(directory) | {"artifact": None} == cluster_summary | {"artifact": None}
    assert read_local_summary("detectors")["recall"] > 0.7


def test_deleted_follower_terminates_before_replacement_is_scheduled(pipeline):
    tenant = pipeline.tenant
    (old_pod,) = tenant.get("pods", FOLLOWER_SELECTOR)
    tenant.run_kubectl("delete", "pod", old_pod["metadata"]["name"], "--wait=false")
    event_query = ["get", "events", "--field-selector=reason=FailedScheduling"]
    wait_for_cluster(lambda: "anti-affinity" in tenant.run_kubectl(*event_query))
    tenant.run_kubectl("wait", "--for=delete", f"pod/{old_pod['metadata']['name']}", "--timeout=60s")
    tenant.run_kubectl("wait", "--for=condition=Ready", "pods", FOLLOWER_SELECTOR, "--timeout=180s")
    tenant.wait_for_reason("detector/web", "Ready")


def test_operator_restores_edited_and_deleted_children(pipeline):
    tenant = pipeline.tenant
    tenant.run_kubectl("delete", "service/web-detector", "rolebinding/idscore-spark-driver")
    tenant.patch("deployment/web-follower", replicas=2)
    tenant.patch("clustermodel/web-node-root", gpus=0)
    wait_for_cluster(lambda: tenant.get("services") and tenant.get("rolebindings"))
    wait_for_cluster(lambda: tenant.get("deployment/web-follower")["spec"]["replicas"] == 1)
    wait_for_cluster(lambda: tenant.get("clustermodel/web-node-root")["spec"]["gpus"] == 1)
    tenant.wait_for_reason("detector/web", "Ready")


def test_service_accounts_have_least_privilege(pipeline):
    def check_access(account, verb, resource, namespace):
        subject = f"--as=system:serviceaccount:{account}"
        return run_client(
            "kubectl", "auth", "can-i", verb, resource, "-n", namespace, subject, check=False
        ).stdout

    operator, driver = "idscore-system:idscore-operator", "acme:idscore-spark-driver"
    assert (
        check_access(operator, "create", "jobs", "acme")
        == check_access(driver, "create", "pods", "acme")
        == "yes\n"
    )
    for denied in [
        *[(operator, verb, "secrets", "acme") for verb in ("get", "list", "watch")],
        (operator, "update", "detectors", "acme"),
        (driver, "get", "secrets", "acme"),
        (driver, "create", "pods", "default"),
        ("acme:idscore-worker", "list", "pods", "acme"),
    ]:
        assert check_access(*denied) == "no\n", denied
