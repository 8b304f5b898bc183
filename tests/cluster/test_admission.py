"""Permissions of each account under the chart's roles and admission policies. No pod runs."""

import json

import pytest

from idsoperator.config import CONFIG_VARIABLE, OperatorConfig, TenantLimits
from idsoperator.objects.metadata import MANAGED_BY, TENANT_LABEL
from idsoperator.objects.network_policies import build_network_policies
from idsoperator.objects.quota import build_compute_quotas, build_count_quota
from idsoperator.objects.service_accounts import DRIVER_ACCOUNT, build_service_accounts
from idsoperator.planning.deletion import FINALIZER
from idsoperator.planning.diff import _contains_fields
from tests.cluster.accounts import ImpersonatedAccount, copy_with_changes
from tests.cluster.kubectl import NamespaceClient, run_kubectl, wait_for_cluster
from tests.cluster.spark_driver import run_spark_driver
from tests.operator.sample_objects import collect_created_objects

pytestmark = pytest.mark.timeout(3600)  # Includes the setup of shared fixtures.

# None has a Pod Security label, so every rejection comes from the chart's policies.
TENANT, OTHER_TENANT, NON_TENANT = "admission-a", "admission-b", "admission-outside"
OPERATOR = ImpersonatedAccount("system:serviceaccount:idscore-system:idscore-operator")
DRIVER = ImpersonatedAccount(f"system:serviceaccount:{TENANT}:{DRIVER_ACCOUNT}")
FOREIGN_IMAGE = "example.org/other:1"
SECRET_KEY = {"name": "AWS_KEY", "valueFrom": {"secretKeyRef": {"name": "site", "key": "tls.key"}}}
# Changes to a pod's spec, each with a substring of the expected error.
UNSAFE_PODS = {
    "image": ({"containers/0/image": FOREIGN_IMAGE}, "chart's images"),
    "init container": ({"initContainers": [{"name": "first", "image": FOREIGN_IMAGE}]}, "one container"),
    "account": ({"serviceAccountName": "default"}, "idscore-worker"),
    "token": ({"automountServiceAccountToken": True}, "no token"),
    "command": ({"containers/0/command": ["sh"]}, "entry point"),
    "whole secret": ({"containers/0/envFrom": [{"secretRef": {"name": "site"}}]}, "keys of a Secret"),
    "other key": ({"containers/0/env": [SECRET_KEY]}, "keys of a Secret"),
    "secret volume": ({"volumes/0": {"name": "tmp", "secret": {"secretName": "site"}}}, "mount only"),
    "host directory": ({"volumes/0": {"name": "tmp", "hostPath": {"path": "/tmp"}}}, "mount only"),
    "host network": ({"hostNetwork": True}, "node's namespaces"),
    "root": ({"containers/0/securityContext/runAsNonRoot": False}, "restricted"),
    "capability": ({"containers/0/securityContext/capabilities/add": ["NET_RAW"]}, "restricted"),
    "no seccomp": ({"securityContext/seccompProfile": None}, "restricted"),
}
UNSAFE_SETTINGS = {
    "variable": ({"containers/0/env": [{"name": "PYTHONPATH", "value": "/tmp"}]}, "own variables"),
    "quotation": ({"containers/0/env": [{"name": "IDSCORE_WORK", "value": "$(AWS_KEY)"}]}, "own variables"),
    "probe": ({"containers/0/livenessProbe": {"exec": {"command": ["sh"]}}}, "entry point"),
}
TEMPLATES = {
    "job": ("Job", "spec/template"),
    "deployment": ("Deployment", "spec/template"),
    "driver": ("SparkApplication", "spec/driver/template"),
    "executor": ("SparkApplication", "spec/executor/template"),
}


def create_as_admin(body, verb="create"):
    """As the administrator."""
    return json.loads(run_kubectl(*verb.split(), "--filename=-", "--output=json", stdin=json.dumps(body)))


def copy_to_namespace(body, namespace):
    return json.loads(json.dumps(body).replace('"namespace": "acme"', f'"namespace": "{namespace}"'))


def remove_owner_references(body, **metadata):
    return body | {"metadata": body["metadata"] | {"ownerReferences": [], **metadata}}


@pytest.fixture(scope="module")
def config(operator):
    (container,) = operator.get("deployment/idscore-operator")["spec"]["template"]["spec"]["containers"]
    (config_json,) = [entry["value"] for entry in container["env"] if entry["name"] == CONFIG_VARIABLE]
    return OperatorConfig.model_validate_json(config_json)


@pytest.fixture(scope="module")
def operator_objects(config):
    return collect_created_objects(config)


@pytest.fixture(scope="module")
def get_sample(operator_objects):
    def get_sample(kind, namespace=TENANT):
        return copy_to_namespace(next(body for body in operator_objects if body["kind"] == kind), namespace)

    return get_sample


@pytest.fixture(scope="module", autouse=True)
def namespaces(config, get_sample, install_spark_crd):
    install_spark_crd()
    for name in (TENANT, OTHER_TENANT, NON_TENANT):
        run_kubectl("create", "namespace", name)
        for body in build_service_accounts(name, config):
            create_as_admin(body, "create")
    run_kubectl("label", "namespace", TENANT, OTHER_TENANT, f"{TENANT_LABEL}=true")
    wait_for_cluster(lambda: "labelled" in OPERATOR.create(get_sample("SparkApplication", NON_TENANT)), 30)
    yield
    run_kubectl("delete", "namespace", TENANT, OTHER_TENANT, NON_TENANT, "--wait=false")


@pytest.fixture(scope="module")
def executor(get_sample, tmp_path_factory):
    """The executor pod requested by a real driver, which must start and clean up without errors."""
    tenant, directory = NamespaceClient(TENANT), tmp_path_factory.mktemp("driver")

    def list_executor_objects():
        return tenant.get("pods,configmaps", "--selector=spark-role=executor")

    with run_spark_driver(tenant, get_sample("SparkApplication"), directory) as driver:
        wait_for_cluster(
            lambda: (
                len(list_executor_objects()) == 2
                or driver.poll() is not None
                or "Forbidden" in read_driver_log(directory)
            )
        )
        executor_objects = list_executor_objects()
    assert driver.returncode == 0 and "Forbidden" not in read_driver_log(directory), read_driver_log(
        directory
    )
    assert [body["kind"] for body in executor_objects] == ["Pod", "ConfigMap"] and not list_executor_objects()
    metadata = {key: executor_objects[0]["metadata"][key] for key in ("name", "namespace", "labels")}
    return copy_with_changes(
        executor_objects[0], {"metadata": metadata, "status": None, "spec/serviceAccount": None}
    )


def read_driver_log(directory):
    return (directory / "log").read_text()


def test_all_operator_objects_are_admitted_in_tenant_namespace(operator_objects):
    assert [
        error for body in operator_objects if (error := OPERATOR.create(copy_to_namespace(body, TENANT)))
    ] == []


def test_operator_can_create_only_events_outside_tenants(operator_objects, get_sample):
    for kind in {body["kind"] for body in operator_objects}:
        error = OPERATOR.create(get_sample(kind, NON_TENANT))
        assert (error == "") if kind == "Event" else (TENANT_LABEL in error), kind


def test_network_policies_and_quotas_round_trip_unchanged(config):
    totals = TenantLimits(total_cpu="2000", total_memory="2048Gi", total_gpus=0)
    quotas = [
        *build_compute_quotas(NON_TENANT, totals),
        build_count_quota(NON_TENANT, TenantLimits(max_models=1000)),
    ]
    for body in build_network_policies(NON_TENANT, config.network) + quotas:
        assert _contains_fields(create_as_admin(body, "create --dry-run=server"), body)


@pytest.mark.parametrize("account", [OPERATOR, DRIVER], ids=["operator", "driver"])
def test_accounts_cannot_read_secrets_or_label_namespaces(account):
    NamespaceClient(TENANT).create_secret(name := account.user.rpartition(":")[2], {"key": "value"})
    for request in (["get", "secret", name], ["get", "secrets"], ["create", "token", DRIVER_ACCOUNT]):
        assert "forbidden" in account.run_kubectl("-n", TENANT, *request)
    for namespace in (TENANT, NON_TENANT):
        assert "forbidden" in account.run_kubectl("label", "namespace", namespace, "a=b", "--dry-run=server")
    for subresource in ("exec", "ephemeralcontainers"):
        assert not account.can_perform(TENANT, "create", "pods", f"--subresource={subresource}")
        assert not account.can_perform(TENANT, "patch", "pods", f"--subresource={subresource}")


@pytest.mark.parametrize("template", TEMPLATES)
def test_admission_rejects_unsafe_operator_pod_templates(get_sample, template):
    kind, path = TEMPLATES[template]
    for name, (changes, expected_message) in (UNSAFE_PODS | UNSAFE_SETTINGS).items():
        if (template, name) != ("driver", "token"):
            body = copy_with_changes(
                get_sample(kind), {f"{path}/spec/{key}": value for key, value in changes.items()}
            )
            assert expected_message in OPERATOR.create(body), name


@pytest.mark.parametrize(
    ("kind", "changes", "expected_message"),
    [
        ("SparkApplication", {"spec/image": FOREIGN_IMAGE}, "only idscore's image"),
        ("SparkApplication", {"spec/mainApplicationFile": "local:///tmp/a.py"}, "main file"),
        ("SparkApplication", {"spec/sparkConf/spark.jars": "/tmp/a.jar"}, "settings"),
        ("SparkApplication", {"spec/deps": {"pyFiles": ["/tmp/a.py"]}}, "settings"),
        ("SparkApplication", {"spec/driver/image": FOREIGN_IMAGE}, "only a size"),
        ("SparkApplication", {"spec/driver/serviceAccount": "default"}, "own account"),
        (
            "SparkApplication",
            {"spec/executor/sidecars": [{"name": "a", "image": FOREIGN_IMAGE}]},
            "only a size",
        ),
        ("SparkApplication", {"spec/driver/template/spec/containers/0/args": ["driver"]}, "entry point"),
        ("Job", {"metadata/labels": None, "spec/template/metadata": None}, "managed-by"),
        ("ServiceAccount", {"metadata/name": "other"}, "idscore's two"),
        ("RoleBinding", {"subjects/0/namespace": OTHER_TENANT}, "own namespace's driver"),
        ("RoleBinding", {"roleRef/name": "idscore-operator"}, "Spark driver's role"),
        ("Service", {"spec/type": "NodePort"}, "inside the cluster"),
        ("NetworkPolicy", {"spec/podSelector": {}}, "only idscore's pods"),
    ],
)
def test_admission_rejects_disallowed_operator_objects(get_sample, kind, changes, expected_message):
    assert expected_message in OPERATOR.create(copy_with_changes(get_sample(kind), changes))


def test_operator_can_update_and_delete_only_managed_objects(get_sample):
    def create_deployment(namespace, name, labels):
        body = remove_owner_references(
            copy_with_changes(get_sample("Deployment", namespace), {"spec/replicas": 0}),
            name=name,
            labels=labels,
        )
        create_as_admin(body)
        return body

    managed, unmanaged = (
        create_deployment(TENANT, "ours", MANAGED_BY),
        create_deployment(TENANT, "theirs", {"app": "other"}),
    )
    orphaned = create_deployment(NON_TENANT, "left-behind", MANAGED_BY)
    assert OPERATOR.replace(copy_with_changes(managed, {"spec/replicas": 1})) == ""
    assert "chart's images" in OPERATOR.replace(
        copy_with_changes(managed, {"spec/template/spec/containers/0/image": FOREIGN_IMAGE})
    )
    assert "managed-by" in OPERATOR.replace(copy_with_changes(unmanaged, {"metadata/labels": MANAGED_BY}))
    assert "managed-by" in OPERATOR.delete(unmanaged)
    assert TENANT_LABEL in OPERATOR.replace(copy_with_changes(orphaned, {"spec/replicas": 1}))
    assert OPERATOR.delete(managed) == OPERATOR.delete(orphaned) == ""


@pytest.mark.parametrize("namespace", [TENANT, NON_TENANT])
def test_operator_can_write_only_finalizers_and_status(namespace):
    resource = NamespaceClient(namespace).apply("Detector", "web", treeRef={"name": "none"})
    detector = NamespaceClient(namespace).get(resource)
    assert OPERATOR.patch(detector, {"metadata": {"finalizers": [FINALIZER]}}) == ""
    assert OPERATOR.patch(detector, {"metadata": {"finalizers": []}}) == ""
    for change in ({"spec": {"suspend": True}}, {"metadata": {"labels": MANAGED_BY}}):
        assert "ValidatingAdmissionPolicy" in OPERATOR.patch(detector, change)
    # The running operator may write first, which causes a conflict.
    wait_for_cluster(lambda: OPERATOR.replace(NamespaceClient(namespace).get(resource), "/status") == "", 10)


def test_operator_can_create_lease():
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "other"}}
    assert OPERATOR.run_kubectl("-n", "idscore-system", "create", "--dry-run=server", "-f-", body=lease) == ""


def test_admission_accepts_real_executor_and_rejects_unsafe_variants(executor):
    assert DRIVER.create(executor) == ""
    for name, (changes, expected_message) in UNSAFE_PODS.items():
        body = copy_with_changes(executor, {f"spec/{key}": value for key, value in changes.items()})
        assert expected_message in DRIVER.create(body), name


def test_driver_can_create_executor_with_pre_upgrade_image(executor):
    older_image = executor["spec"]["containers"][0]["image"] + "-older"
    assert DRIVER.create(copy_with_changes(executor, {"spec/containers/0/image": older_image})) == ""


def test_driver_can_patch_only_executor_labels(executor):
    other = copy_with_changes(executor, {"metadata/name": "other", "metadata/labels": {"app": "other"}})
    create_as_admin(executor), create_as_admin(other)
    assert DRIVER.patch(executor, {"metadata": {"labels": {"spark-exec-inactive": "true"}}}) == ""
    assert "must keep" in DRIVER.patch(executor, {"metadata": {"labels": dict.fromkeys(MANAGED_BY)}})
    assert "only Spark's" in DRIVER.patch(other, {"metadata": {"labels": executor["metadata"]["labels"]}})
    assert "only Spark's" in DRIVER.delete(other)


def test_driver_cannot_access_other_tenant_objects(executor):
    assert "cannot create" in DRIVER.create(copy_with_changes(executor, {"metadata/namespace": OTHER_TENANT}))
    for kind in ("pods", "configmaps", "services", "secrets", "detectors"):
        assert "cannot list" in DRIVER.run_kubectl("-n", OTHER_TENANT, "get", kind)


def test_driver_cannot_create_pods_without_tenant_label(executor):
    driver = ImpersonatedAccount(f"system:serviceaccount:{NON_TENANT}:{DRIVER_ACCOUNT}")
    pod = copy_with_changes(executor, {"metadata/namespace": NON_TENANT})
    assert "no tenant" in driver.create(pod)
    assert driver.delete(create_as_admin(pod)) == ""


@pytest.mark.parametrize("role", ["admin", "edit", "view"])
def test_user_roles_grant_resources_but_not_status_or_limits(role):
    NamespaceClient(TENANT).run_kubectl(
        "create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}"
    )
    user = ImpersonatedAccount(role)
    for kind in ("idsdatasets", "clustertrees", "clustermodels", "detectors"):
        assert user.can_perform(TENANT, "list", kind) and user.can_perform(TENANT, "patch", kind) == (
            role != "view"
        )
        assert not any(
            user.can_perform(TENANT, verb, kind, "--subresource=status") for verb in ("patch", "update")
        )
    assert not user.can_perform(OTHER_TENANT, "list", "detectors") and not user.can_perform(
        TENANT, "delete", "resourcequotas"
    )
    assert "forbidden" in user.run_kubectl("annotate", "namespace", TENANT, "limits.idscore.dev/maxGpus=8")
