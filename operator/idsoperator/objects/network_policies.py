"""A tenant's NetworkPolicies. They select only the operator's pods, so other workloads are unaffected."""

from ipaddress import ip_network

from idsoperator.config import NetworkPolicyConfig
from idsoperator.kinds import NETWORK_POLICY, JsonObject
from idsoperator.objects.metadata import MANAGED_BY, SERVICE_LABEL, TENANT_LABEL, build_tenant_metadata

SPARK_ROLE_LABEL = "spark-role"
"""Set by Spark on driver and executor pods."""
METADATA_CIDRS = (
    "169.254.0.0/16",  # Link-local, which most clouds use.
    "168.63.129.16/32",  # Azure's host agent.
    "100.100.100.200/32",  # Alibaba Cloud.
    "fe80::/10",
    "fd00:ec2::/32",  # Amazon.
    "fd20:ce::254/128",  # Google.
)
SAME_NAMESPACE_PEER: JsonObject = {"podSelector": {}}
NON_TENANT_PEER = {
    "namespaceSelector": {
        "matchExpressions": [{"key": TENANT_LABEL, "operator": "NotIn", "values": ["true"]}]
    }
}


def build_network_policies(namespace: str, network: NetworkPolicyConfig) -> list[JsonObject]:
    """Return the NetworkPolicies of `namespace`, or an empty list if `network.enabled` is false."""
    if not network.enabled:
        return []

    def build_policy(
        name: str, pod_selector: JsonObject, policy_types: list[str], **rules: list[JsonObject]
    ) -> JsonObject:
        spec = {"podSelector": pod_selector, "policyTypes": policy_types, **rules}
        return NETWORK_POLICY.build_object(build_tenant_metadata(namespace, name), spec=spec)

    spark_pods, serving_pods = (
        _build_managed_pod_selector(SPARK_ROLE_LABEL),
        _build_managed_pod_selector(SERVICE_LABEL),
    )
    driver_pods = {"matchLabels": MANAGED_BY | {SPARK_ROLE_LABEL: "driver"}}
    return [
        build_policy(
            "idscore", {"matchLabels": MANAGED_BY}, ["Ingress", "Egress"], egress=_build_egress_rules(network)
        ),
        build_policy(
            "idscore-spark", spark_pods, ["Ingress"], ingress=[{"from": [{"podSelector": spark_pods}]}]
        ),
        build_policy(
            "idscore-spark-driver", driver_pods, ["Egress"], egress=[_build_api_server_rule(network)]
        ),
        build_policy(
            "idscore-serving", serving_pods, ["Ingress"], ingress=[_build_serving_ingress_rule(network)]
        ),
    ]


def _build_managed_pod_selector(label_key: str) -> JsonObject:
    return {"matchLabels": MANAGED_BY, "matchExpressions": [{"key": label_key, "operator": "Exists"}]}


def _build_egress_rules(network: NetworkPolicyConfig) -> list[JsonObject]:
    denied_cidrs = [*map(ip_network, METADATA_CIDRS), *network.denied_cidrs]
    blocks = []
    for all_addresses in map(ip_network, ("0.0.0.0/0", "::/0")):
        excluded_cidrs = [cidr for cidr in denied_cidrs if cidr.version == all_addresses.version]
        # The API server rejects an `except` entry that equals the block's CIDR.
        if all_addresses not in excluded_cidrs:
            blocks.append({"ipBlock": {"cidr": str(all_addresses), "except": [*map(str, excluded_cidrs)]}})
    # Allow DNS to any address: node-local caches are link-local, and some clouds use the metadata address.
    dns_rule = {"ports": [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]}
    return [{"to": [SAME_NAMESPACE_PEER, NON_TENANT_PEER, *blocks]}, dns_rule, *network.extra_egress]


def _build_api_server_rule(network: NetworkPolicyConfig) -> JsonObject:
    """Return the egress rule for the API server, which by default restricts only the ports.

    No selector matches the API server, and with Cilium no ipBlock does either.
    """
    ports = {"ports": [{"protocol": "TCP", "port": port} for port in network.api_server_ports]}
    blocks = [{"ipBlock": {"cidr": str(cidr)}} for cidr in network.api_server_cidrs]
    return ports | {"to": blocks} if blocks else ports


def _build_serving_ingress_rule(network: NetworkPolicyConfig) -> JsonObject:
    """Return the ingress rule for scoring clients and Prometheus, which use the same port."""
    peers = [SAME_NAMESPACE_PEER, *network.scoring_from]
    if network.monitoring_namespace:
        namespace_labels = {"kubernetes.io/metadata.name": network.monitoring_namespace}
        peers.append({"namespaceSelector": {"matchLabels": namespace_labels}})
    return {"from": peers, "ports": [{"protocol": "TCP", "port": "http"}]}
