"""Tenant limits, quotas and NetworkPolicies. The tests evaluate the policy objects; no CNI enforces them."""

from datetime import timedelta
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idsoperator.config import NetworkPolicyConfig, TenantLimits
from idsoperator.limits import LIMIT_PREFIX, get_tenant_limits
from idsoperator.objects.metadata import MANAGED_BY, TENANT_LABEL
from idsoperator.objects.network_policies import build_network_policies
from idsoperator.reconcile import reconcile_namespace
from tests.operator.fake_cluster import CONFIG, get_pod_template
from tests.operator.sample_objects import collect_created_objects

NAMESPACE_LABELS = {"acme": {TENANT_LABEL: "true"}, "globex": {TENANT_LABEL: "true"}}


def build_namespace(**limits):
    """Return a Namespace with one limit annotation per keyword argument."""
    return {"metadata": {"name": "acme", "annotations": {LIMIT_PREFIX + key: limits[key] for key in limits}}}


def test_annotations_override_individual_chart_limits():
    limits = get_tenant_limits(build_namespace(maxCpu="500m", maxGpus=" 0", tolerationKeys="a, b/c"), CONFIG)
    assert limits == TenantLimits(max_cpu="500m", max_gpus=0, toleration_keys=("a", "b/c"))
    assert get_tenant_limits(build_namespace(tolerationKeys=""), CONFIG).toleration_keys == ()


@pytest.mark.parametrize(
    "invalid_annotation", [{"maxMemory": "8 GB"}, {"parallelTraining": "0"}, {"maxMemroy": "8Gi"}]
)
def test_invalid_limit_annotation_is_logged_once_and_others_apply(invalid_annotation, caplog):
    for _ in range(2):
        assert get_tenant_limits(
            build_namespace(**invalid_annotation, maxReplicas="2"), CONFIG
        ) == TenantLimits(max_replicas=2)
    (log_message,) = caplog.messages
    assert f"acme: ignoring the annotation {LIMIT_PREFIX}{next(iter(invalid_annotation))}" in log_message


@given(
    st.dictionaries(st.sampled_from([field.alias for field in TenantLimits.model_fields.values()]), st.text())
)
def test_arbitrary_annotations_yield_valid_limits(annotations):
    assert get_tenant_limits(build_namespace(**annotations), CONFIG).max_pod_resources.mebibytes > 0


def test_count_quota_exists_by_default_and_follows_annotations(cluster):
    def get_count_limits():
        return cluster.objects["ResourceQuota", "idscore-resources"]["spec"]["hard"]

    expected = {"idsdatasets": "20", "clustertrees": "20", "clustermodels": "400", "detectors": "20"}
    assert get_count_limits() == {f"count/{plural}.idscore.dev": limit for plural, limit in expected.items()}
    cluster.namespace["metadata"] |= build_namespace(maxResources="3", maxModels="1000")["metadata"]
    cluster.reconcile_until_stable()
    assert list(get_count_limits().values()) == ["3", "3", "1k", "3"]


def test_new_leader_retains_count_quota_and_delays_its_creation(ready_cluster):
    def reconcile_as_leader(term_start_time):
        return reconcile_namespace(
            ready_cluster, CONFIG, "acme", lambda: ready_cluster.now, term_start_time=term_start_time
        )

    term_start_time = ready_cluster.now
    reconcile_as_leader(term_start_time)
    ready_cluster.remove_object(*ready_cluster.get_objects("ResourceQuota"))
    assert reconcile_as_leader(term_start_time) == 45 and not ready_cluster.get_objects("ResourceQuota")
    ready_cluster.now += timedelta(seconds=45)
    reconcile_as_leader(term_start_time)
    assert ready_cluster.get_objects("ResourceQuota")


def test_compute_quota_exists_only_while_a_total_is_set(cluster):
    assert ("ResourceQuota", "idscore") not in cluster.objects
    cluster.namespace["metadata"] |= build_namespace(totalCpu="8", totalMemory="2048Mi", totalGpus="0")[
        "metadata"
    ]
    cluster.reconcile_until_stable()
    assert cluster.objects["ResourceQuota", "idscore"]["spec"]["hard"] == {
        "requests.cpu": "8",
        "requests.memory": "2Gi",
        "requests.nvidia.com/gpu": "0",
    }
    del cluster.namespace["metadata"]["annotations"]
    cluster.reconcile_until_stable()
    assert ("ResourceQuota", "idscore") not in cluster.objects


def test_network_policies_are_created_first_repaired_and_deleted_when_disabled(cluster):
    kinds = [body["kind"] for verb, body in cluster.writes if verb == "create"]
    assert "NetworkPolicy" not in kinds[kinds.index("SparkApplication") :]
    rule = cluster.objects["NetworkPolicy", "idscore-serving"]["spec"]["ingress"][0]
    del rule["from"]
    cluster.reconcile_until_stable()
    assert cluster.objects["NetworkPolicy", "idscore-serving"]["spec"]["ingress"][0]["from"]
    cluster.config = CONFIG.model_copy(update={"network": NetworkPolicyConfig(enabled=False)})
    cluster.reconcile_until_stable()
    assert not cluster.get_objects("NetworkPolicy")


def test_non_tenant_namespace_gets_only_status_writes_and_deletes(ready_cluster):
    ready_cluster.namespace["metadata"]["labels"] = {}
    ready_cluster.remove_object(*ready_cluster.get_objects("Deployment"))
    ready_cluster.writes.clear()
    ready_cluster.apply_resource("Detector", flushAfter=7)
    assert {verb for verb, _ in ready_cluster.writes} <= {"status", "delete"}
    assert ready_cluster.get_objects("NetworkPolicy")


def matches_selector(selector, labels):
    operators = {
        "Exists": lambda key, _: key in labels,
        "NotIn": lambda key, values: labels.get(key) not in values,
    }
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        operators[term["operator"]](term["key"], term.get("values"))
        for term in selector.get("matchExpressions", [])
    )


def matches_peer(peer, remote):
    """Return True if `peer` matches `remote`, which is an IP address or a pod's (namespace, labels)."""
    if isinstance(remote, str):
        block, address = peer.get("ipBlock"), ip_address(remote)
        is_excluded = block and any(address in ip_network(cidr) for cidr in block.get("except", []))
        return bool(block) and address in ip_network(block["cidr"]) and not is_excluded
    name, labels = remote
    namespace = NAMESPACE_LABELS.get(name, {}) | {"kubernetes.io/metadata.name": name}
    is_namespace_selected = (
        matches_selector(peer["namespaceSelector"], namespace)
        if "namespaceSelector" in peer
        else name == "acme"
    )
    return (
        "ipBlock" not in peer
        and is_namespace_selected
        and matches_selector(peer.get("podSelector", {}), labels)
    )


def is_traffic_allowed(direction, labels, remote, port, **settings):
    """Return True if the policies for `settings` allow a pod with `labels` to connect with `remote`."""
    specs = [policy["spec"] for policy in build_network_policies("acme", NetworkPolicyConfig(**settings))]
    specs = [
        spec
        for spec in specs
        if direction in spec["policyTypes"] and matches_selector(spec["podSelector"], labels)
    ]
    peers_key = "from" if direction == "Ingress" else "to"
    return not specs or any(
        (peers_key not in rule or any(matches_peer(peer, remote) for peer in rule[peers_key]))
        and ("ports" not in rule or port in [entry["port"] for entry in rule["ports"]])
        for spec in specs
        for rule in spec.get(direction.lower(), [])
    )


@pytest.fixture(scope="module")
def pod_labels():
    """The labels of each of the operator's pods, by role: job, detector, driver or executor."""
    roles_by_kind = {"Job": "job", "Deployment": "detector", "SparkApplication": "driver"}
    workloads = [body for body in collect_created_objects(CONFIG) if body["kind"] in roles_by_kind]
    pod_labels = {
        roles_by_kind[body["kind"]]: get_pod_template(body)["metadata"]["labels"] for body in workloads
    }
    return pod_labels | {role: pod_labels["driver"] | {"spark-role": role} for role in ("driver", "executor")}


def test_ingress_is_allowed_only_for_spark_pods_and_scoring_clients(pod_labels):
    def get_reachable_roles(remote, port, **settings):
        return {
            role
            for role, labels in pod_labels.items()
            if is_traffic_allowed("Ingress", labels, remote, port, **settings)
        }

    assert get_reachable_roles(("acme", pod_labels["executor"]), 7078) == {"driver", "executor"}
    assert get_reachable_roles(("acme", {}), 7078) == get_reachable_roles(("monitoring", {}), 7078) == set()
    assert (
        get_reachable_roles(("acme", {}), "http")
        == get_reachable_roles(("monitoring", {}), "http")
        == {"detector"}
    )
    assert (
        get_reachable_roles(("globex", pod_labels["executor"]), 7078)
        == get_reachable_roles(("globex", {}), "http")
        == set()
    )
    assert get_reachable_roles(("gateway", {}), "http") == get_reachable_roles("192.0.2.1", "http") == set()
    gateway = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "gateway"}}}
    assert get_reachable_roles(("gateway", {}), "http", scoring_from=[gateway]) == {"detector"}


def test_egress_allows_stores_and_dns_but_denies_other_tenants_and_metadata(pod_labels):
    def get_allowed_source_roles(remote, port, **settings):
        return {
            role
            for role, labels in pod_labels.items()
            if is_traffic_allowed("Egress", labels, remote, port, **settings)
        }

    for store in ("192.0.2.1", "10.1.2.3", "2001:db8::1", ("minio", {}), ("acme", {})):
        assert get_allowed_source_roles(store, 9000) == set(pod_labels)
    assert get_allowed_source_roles("169.254.20.10", 53) == set(pod_labels)
    for denied_remote in ("169.254.169.254", "fd00:ec2::254", ("globex", MANAGED_BY)):
        assert get_allowed_source_roles(denied_remote, 80) == set()
    deny_all_settings = {"denied_cidrs": ["0.0.0.0/0"]}
    assert get_allowed_source_roles("10.1.2.3", 6443, **deny_all_settings) == {"driver"}
    assert get_allowed_source_roles(("globex", {}), 443, api_server_cidrs=["10.0.0.1/32"]) == set()
    assert get_allowed_source_roles("10.1.2.3", 9000, denied_cidrs=["10.0.0.0/8"]) == set()
    assert get_allowed_source_roles(
        "10.1.2.3", 9000, **deny_all_settings, extra_egress=[{"ports": [{"port": 9000}]}]
    ) == set(pod_labels)


def test_network_policies_do_not_select_unmanaged_pods():
    for direction in ("Ingress", "Egress"):
        assert is_traffic_allowed(direction, {"spark-role": "driver"}, ("globex", {}), 80)
