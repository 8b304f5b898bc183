"""Two tenants with identical resource names, on S3 and Azure, across operator and API server restarts."""

import json
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass

import pytest
import yaml

from tests.cluster.conftest import ClusterBucket, forward_port
from tests.cluster.kubectl import REPOSITORY, NamespaceClient, run_client, wait_for_cluster
from tests.cluster.manual import run_manual_block
from tests.cluster.operator_pods import DEPLOYMENT, kill_leader, wait_for_rollout
from tests.tables import run_idscore, write_traffic

pytestmark = pytest.mark.timeout(3600)  # Includes the setup of shared fixtures.

STAGES = ("idsdataset/office", "clustertree/office", "clustermodel/office-node-root", "detector/office")
ARTIFACT_TYPES = ("datasets", "trees", "models", "detectors")
POD_RESOURCES = {"cpu": "100m", "memory": "1Gi"}


@dataclass(frozen=True)
class TenantFixture:
    namespace: NamespaceClient
    store: ClusterBucket
    storage: object
    """The test's client for `store`."""
    table: bytes

    def list_files(self, prefix):
        return [entry.url for entry in self.storage.list(f"{self.store.bucket}/{prefix}")]

    def get_summary(self, resource):
        output = self.namespace.run_kubectl("get", resource, "--ignore-not-found", "--output=json")
        return json.loads(output or "{}").get("status", {}).get("summary")

    def count_job_pods(self):
        """Count pods per Job from events, which persist after pod deletion and API server restarts."""
        events = self.namespace.get(
            "events", "--field-selector=involvedObject.kind=Job,reason=SuccessfulCreate"
        )
        return Counter(event["involvedObject"]["name"] for event in events)

    def add_overlay(self, tenants):
        """Copy a tenant overlay and set its name and pipeline, as docs/gitops.md describes."""
        bucket, name = self.store.bucket, self.namespace.name
        self.storage.write(f"{bucket}/flows.csv", self.table)
        directory = shutil.copytree(REPOSITORY / "gitops/tenants/globex", tenants / name)
        kustomization = directory / "kustomization.yaml"
        kustomization.write_text(kustomization.read_text().replace("globex", name))
        dataset, tree, detector = bodies = list(yaml.safe_load_all((directory / "pipeline.yaml").read_text()))
        storage = {"url": f"{bucket}/artifacts", "endpoint": self.store.endpoint}
        dataset["spec"] |= {"storage": storage, "sources": [{"url": f"{bucket}/flows.csv"}]}
        tree["spec"] |= {
            "maxDepth": 0,
            "modelTemplate": {"candidates": ["boosted"], "resources": POD_RESOURCES},
        }
        detector["spec"] |= {"inputs": [{"url": f"{bucket}/in"}], "sinks": [{"url": f"{bucket}/out"}]}
        detector["spec"] |= {"flushAfter": 1, "falsePositiveRate": 0.01}
        for body in bodies:
            body["spec"]["resources"] = dict(POD_RESOURCES)
        (directory / "pipeline.yaml").write_text(yaml.safe_dump_all(bodies))


@pytest.fixture(scope="module")
def tenants(operator, minio, azurite, tmp_path_factory):
    def generate_table(row_count):
        return write_traffic(tmp_path_factory.mktemp("flows") / "flows.csv", rows=row_count).read_bytes()

    bucket = minio.create_bucket()
    on_minio = ClusterBucket(
        bucket, f"http://{forward_port(minio.port)}", minio.create_bucket_user(bucket).credentials
    )
    on_azurite = ClusterBucket(
        azurite.create_bucket(), azurite.get_endpoint(forward_port(azurite.port)), azurite.credentials
    )
    north = TenantFixture(NamespaceClient("north"), on_minio, minio.storage, generate_table(1500))
    south = TenantFixture(NamespaceClient("south"), on_azurite, azurite.storage, generate_table(2000))
    repository = tmp_path_factory.mktemp("repository")
    shutil.copytree(REPOSITORY / "gitops/base", repository / "gitops/base")
    for tenant in (north, south):
        tenant.add_overlay(repository / "gitops/tenants")
    run_manual_block("docs/gitops.md", "kubectl apply -k", directory=repository)
    for tenant in (north, south):
        tenant.namespace.create_secret("store", tenant.store.credentials)

    for index, stage in enumerate(STAGES, 1):
        wait_for_cluster(lambda index=index: len(north.count_job_pods()) >= index, 300)
        kill_leader(operator)
        if "model" in stage:
            subprocess.run([REPOSITORY / "tests/cluster/testbed/cluster", "restart-apiserver"], check=True)
    for tenant in (north, south):
        tenant.namespace.wait_for_reason("detector/office", "Ready", timeout_seconds=400)
    # Restart the operator: its log has errors from the API server restart, which would fail other tests.
    operator.run_kubectl("rollout", "restart", DEPLOYMENT)
    wait_for_rollout(operator)
    yield north, south
    for tenant in (north, south):
        tenant.namespace.run_kubectl("delete", "idscore", "--all")


def test_no_stage_runs_twice_after_operator_kills_and_api_server_restart(tenants):
    for tenant in tenants:
        assert list(tenant.count_job_pods().values()) == [1] * len(STAGES)
        for artifact_type in ARTIFACT_TYPES:
            assert sum("/manifest-" in url for url in tenant.list_files(f"artifacts/{artifact_type}")) == 1


def test_helm_upgrade_to_same_release_starts_no_jobs(operator, tenants):
    assert "REVISION: 2" in run_manual_block("docs/gitops.md", "helm upgrade idscore")
    leader = run_manual_block("docs/operator.md", "get lease").split()[-2]
    assert leader in operator.run_kubectl("get", "pods")
    for tenant in tenants:
        tenant.namespace.wait_for_reason("detector/office", "Ready")
        assert not tenant.namespace.get("jobs")


def test_tenants_with_same_resource_names_use_separate_stores(tenants):
    assert [tenant.get_summary(STAGES[0])["records"] for tenant in tenants] == [1500, 2000]
    for tenant in tenants:
        tenant.storage.write(f"{tenant.store.bucket}/in/flows.csv", tenant.table)
    for tenant in tenants:
        lines = tenant.storage.read(
            wait_for_cluster(lambda tenant=tenant: tenant.list_files("out"))[0]
        ).splitlines()
        models = {json.loads(line)["alert"]["metadata"]["model"][0] for line in lines}
        assert models == {tenant.get_summary("detector/office")["version"]}


def test_tenant_accounts_cannot_read_other_tenant_objects(tenants):
    for tenant, other_tenant in (tenants, tenants[::-1]):
        accounts = tenant.namespace.get("serviceaccounts")
        assert len(accounts) == 3
        for account in accounts:
            subject = f"--as=system:serviceaccount:{tenant.namespace.name}:{account['metadata']['name']}"
            for resource in ("secret/store", "detector/office", "pods"):
                result = run_client(
                    "kubectl", "get", resource, "-n", other_tenant.namespace.name, subject, check=False
                )
                assert "Forbidden" in result.stderr


def test_tenant_credentials_cannot_access_other_store(tenants, store, azurite):
    north, south = tenants
    foreign_account = azurite.other_account.get_endpoint(forward_port(azurite.port))
    for tenant, foreign in (
        (north, store),
        (south, ClusterBucket(azurite.other_account.create_bucket(), foreign_account, {})),
    ):
        sources = [{"url": f"{foreign.bucket}/captures/"}]
        tenant.namespace.apply(
            "IDSDataset",
            "foreign",
            storage=foreign.to_storage_spec(),
            sources=sources,
            engine="local",
            resources=POD_RESOURCES,
        )
    for tenant in tenants:
        message = tenant.namespace.wait_for_reason("idsdataset/foreign", "Failed")
        assert any(fragment in message.lower() for fragment in ("denied", "rejected", "not allowed")), message
        tenant.namespace.run_kubectl("delete", "idsdataset/foreign")


def test_suspended_rebuild_resumes_and_retention_keeps_rollback_bundle(tenants):
    north, _ = tenants
    old_artifact = north.get_summary("detector/office")["artifact"]
    north.namespace.patch(STAGES[0], seed=1, suspend=True)
    north.namespace.wait_for_reason(STAGES[0], "Suspended")
    north.namespace.patch("detector/office", gate={"enabled": False})
    north.namespace.patch(STAGES[0], suspend=False)
    wait_for_cluster(lambda: north.get_summary("detector/office")["artifact"] != old_artifact, 300)
    north.namespace.wait_for_reason("detector/office", "Ready")

    def list_artifact_ids(artifact_type):
        return {
            url.split(f"/{artifact_type}/")[1].split("/")[0]
            for url in north.list_files(f"artifacts/{artifact_type}")
        }

    wait_for_cluster(
        lambda: (
            [len(list_artifact_ids(artifact_type)) for artifact_type in ("datasets", "trees", "models")]
            == [1, 1, 1]
        ),
        180,
    )
    assert (
        len(list_artifact_ids("detectors")) == 2
        and north.list_files(f"artifacts/{old_artifact}")
        and north.list_files("flows.csv")
    )
    wait_for_cluster(
        lambda: "Removed" in run_manual_block("docs/retention.md", ".status.retention", tenant="north")
    )


def test_deletion_follows_deletion_policy_and_purge_removes_remaining_artifacts(tenants):
    _, south = tenants
    south.namespace.run_kubectl("delete", "detector/office", "--timeout=60s")
    south.namespace.patch("clustertree/office", deletionPolicy="Delete")
    wait_for_cluster(lambda: south.namespace.get("clustertree/office")["metadata"].get("finalizers"))
    # As Argo CD deletes.
    south.namespace.run_kubectl("delete", "clustertree/office", "--cascade=foreground", "--timeout=180s")
    retained = [
        artifact_type for artifact_type in ARTIFACT_TYPES if south.list_files(f"artifacts/{artifact_type}")
    ]
    assert retained == ["datasets", "detectors"]

    south.namespace.run_kubectl("delete", "idsdataset/office")
    output = run_idscore("purge", f"{south.store.bucket}/artifacts", "--yes").stdout
    assert not south.list_files("artifacts") and south.list_files("flows.csv")
    assert f"source\t{south.store.bucket}/flows.csv" in output
