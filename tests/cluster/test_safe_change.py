"""Model rollout, rollback and gate rejection while clients send requests and sensors upload files."""

import gzip
import itertools
import struct
from contextlib import contextmanager

import pytest

from tests.cluster.conftest import record_pods
from tests.cluster.kubectl import get_condition, wait_for_cluster
from tests.cluster.manual import run_manual_block
from tests.cluster.operator_pods import DEPLOYMENT, assert_no_operator_errors, wait_for_rollout
from tests.cluster.peers import run_scoring_clients, run_webhook_receiver

pytestmark = pytest.mark.timeout(3600)  # Includes the setup of shared fixtures.

DETECTOR = "detector/web"
TOKEN, AUTHORIZATION = "the-callers-token", "Bearer the-sinks-token"
SERVICE_LABEL = "idscore.dev/service"
# Two clusters with a label each: it trains quickly, and needs no new dataset or tree.
INACCURATE_MODEL = {"candidates": ["fuzzy"], "fuzzy": {"clusters": 2}, "gpus": 0}


def truncate_capture(capture, packet_count):
    offset = 24
    for _ in range(packet_count):
        offset += 16 + struct.unpack_from("<I", capture, offset + 8)[0]
    return capture[:offset]


def get_detector_status(tenant):
    return tenant.get(DETECTOR)["status"]


@pytest.fixture(scope="module")
def attacks(shared_directory):
    return gzip.decompress((shared_directory / "data/benchmarks/csic2010/train-attack.pcap.gz").read_bytes())


@pytest.fixture(scope="module")
def alerts():
    with run_webhook_receiver(AUTHORIZATION) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def tenant(pipeline, alerts):
    """The pipeline, with two scorers and a webhook."""
    tenant, (url, _) = pipeline.tenant, alerts
    tenant.create_secret("peers", {"IDSCORE_TOKEN": TOKEN, "authorization": AUTHORIZATION})
    secret, sinks = {"name": "peers"}, tenant.get(DETECTOR)["spec"]["sinks"]
    http = {"tokenSecretRef": secret, "replicas": 2}
    tenant.patch(DETECTOR, http=http, sinks=[*sinks, {"url": url, "secretRef": secret}])
    tenant.wait_for_reason(DETECTOR, "Ready")
    yield tenant
    tenant.patch(DETECTOR, http=None, sinks=sinks)
    wait_for_cluster(lambda: len(tenant.get("deployments")) == 1)


@pytest.fixture
def generate_load(tenant, attacks):
    @contextmanager
    def generate_load():
        """Yield a function that waits until every client has a new response from a model version."""
        address = tenant.get("service/web-detector")["spec"]["clusterIP"]
        with run_scoring_clients(address, TOKEN, truncate_capture(attacks, 20)) as clients:

            def wait_for_responses(version):
                before = [client.versions[version] for client in clients]
                wait_for_cluster(
                    lambda: all(
                        client.versions[version] > initial_response_count
                        for client, initial_response_count in zip(clients, before, strict=True)
                    )
                )

            yield wait_for_responses
        for client in clients:
            print(f"{dict(client.versions)} on {client.connections} connections")
            assert not client.failures
            assert (client.connections < client.versions.total() / 2) == client.keep_alive

    return generate_load


@pytest.fixture
def get_alerting_version(alerts, attacks, store, minio, request):
    def get_alerting_version():
        """Upload a capture to a new stream, and return the model version in its webhook alerts."""
        (_, received), stream = alerts, f"sensors/{request.node.name}/"
        minio.storage.write(f"{store.bucket}/{stream}1.pcap", truncate_capture(attacks, 500))
        stream_alerts = wait_for_cluster(lambda: [alert for alert in received if stream in str(alert)])
        (version,) = {version for alert in stream_alerts for version in alert["alert"]["metadata"]["model"]}
        return version

    return get_alerting_version


def wait_for_pod_termination(tenant):
    wait_for_cluster(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in tenant.get("pods")))


def test_detection_continues_while_operator_is_stopped(operator, tenant, generate_load, get_alerting_version):
    serving = get_detector_status(tenant)["serving"]
    assert_no_operator_errors(operator)
    try:
        with generate_load() as wait_for_responses:
            operator.run_kubectl("scale", DEPLOYMENT, "--replicas=0")
            wait_for_cluster(lambda: not operator.get("pods"))
            assert get_alerting_version() == serving
            wait_for_responses(serving)
    finally:
        operator.run_kubectl("scale", DEPLOYMENT, "--replicas=2")
        wait_for_rollout(operator)


def test_model_rollout_and_rollback_fail_no_request(tenant, generate_load, get_alerting_version, tmp_path):
    old_version = get_detector_status(tenant)["serving"]
    with record_pods(tenant, tmp_path / "events") as pods, generate_load() as wait_for_responses:
        wait_for_responses(old_version)
        tenant.patch(DETECTOR, falsePositiveRate=0.01)
        # The wait must not succeed on the Ready condition of the previous generation.
        tenant.run_kubectl("wait", "--for=condition=Ready", DETECTOR, "--timeout=300s")
        changed = get_detector_status(tenant)
        new_version, gate = changed["serving"], changed["summary"]["gate"]
        assert old_version != new_version == changed["summary"]["version"] and (
            gate["passed"],
            gate["against"],
        ) == (
            True,
            old_version,
        )
        wait_for_responses(new_version)

        run_manual_block("docs/kubernetes.md", "history[1]")
        tenant.wait_for_reason(DETECTOR, "Pinned")
        assert get_alerting_version() == tenant.get_table("detectors")[0]["SERVING"] == old_version
        wait_for_pod_termination(tenant)
        wait_for_responses(old_version)
    assert [release["version"] for release in get_detector_status(tenant)["history"]] == [
        old_version,
        new_version,
    ]

    (job,) = [pod for pod in pods if SERVICE_LABEL not in pod["metadata"]["labels"]]
    assert job["metadata"]["name"].startswith("web-detector-")
    followers = [pod for pod in pods if pod["metadata"]["labels"].get(SERVICE_LABEL) == "web-follower"]
    states = [next(iter(pod["status"]["containerStatuses"][0]["state"].values())) for pod in followers]
    assert len(states) == 3
    for earlier, later in itertools.pairwise(states):
        assert earlier["finishedAt"] <= later["startedAt"]


def test_gate_rejects_worse_model_and_serving_model_is_unchanged(tenant, get_alerting_version):
    def get_pod_uids():
        return {pod["metadata"]["uid"] for pod in tenant.get("pods", f"--selector={SERVICE_LABEL}")}

    before, initial_pod_uids = get_detector_status(tenant), get_pod_uids()
    tenant.patch("clustertree/web", modelTemplate=INACCURATE_MODEL)
    tenant.patch(DETECTOR, version=None, falsePositiveRate=None)
    message = tenant.wait_for_reason(DETECTOR, "HeldBack", timeout_seconds=400)
    print(message)
    assert "misses more attacks" in message and f"{before['serving']} goes on serving" in message
    assert get_condition(tenant.get(DETECTOR), "Stalled")["status"] == "True"
    wait_for_cluster(lambda: "did not pass the gate" in tenant.run_kubectl("events", "--types=Warning"))
    after = get_detector_status(tenant)
    assert all(after[field] == before[field] for field in ("serving", "recall", "history"))
    assert get_alerting_version() == before["serving"] and get_pod_uids() == initial_pod_uids

    tenant.patch(DETECTOR, version=before["serving"])
    tenant.wait_for_reason(DETECTOR, "Pinned")
