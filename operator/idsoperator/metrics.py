"""The operator's Prometheus metrics, documented in docs/operator.md."""

import collections
from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from idsoperator.kinds import JsonObject

disable_created_metrics()
DURATION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

LEADER = Gauge("idscore_operator_leader", "1 while this replica holds the Lease.")
RECONCILES = Counter("idscore_operator_passes", "Namespace reconciles.", ["outcome"])
RECONCILE_SECONDS = Histogram(
    "idscore_operator_pass_seconds", "Reconcile duration.", buckets=DURATION_BUCKETS
)
QUEUE_SECONDS = Histogram(
    "idscore_operator_queue_seconds",
    "Delay from a reconcile's due time to its start.",
    buckets=DURATION_BUCKETS,
)
API_READS = Counter("idscore_operator_api_reads", "Successful get and list requests.")
API_WRITES = Counter("idscore_operator_api_writes", "Writes attempted.", ["method", "kind", "outcome"])
WATCH_ERRORS = Counter("idscore_operator_watch_errors", "Restarts of kopf after an error.")
for _outcome in ("ok", "error"):
    RECONCILES.labels(_outcome)


class ResourceStateCollector(Collector):
    """Exports the number of custom resources by tenant, kind and true condition."""

    def __init__(self) -> None:
        self._counts_by_tenant: dict[str, collections.Counter[tuple[str, str]]] = {}

    def update_counts(self, tenant: str, resources: list[JsonObject]) -> None:
        """Replace the counts of `tenant` with those of `resources`."""
        if resources:
            self._counts_by_tenant[tenant] = collections.Counter(
                (body["kind"], _get_true_condition_type(body)) for body in resources
            )
        else:
            self._counts_by_tenant.pop(tenant, None)

    def clear(self) -> None:
        """Remove the counts of all tenants."""
        self._counts_by_tenant.clear()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauge `idscore_operator_resources`."""
        family = GaugeMetricFamily(
            "idscore_operator_resources",
            "Resources by their true condition.",
            labels=["tenant", "kind", "state"],
        )
        for tenant, counts in self._counts_by_tenant.copy().items():
            for (kind, state), resource_count in counts.items():
                family.add_metric([tenant, kind, state], resource_count)
        yield family


def _get_true_condition_type(resource: JsonObject) -> str:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((condition["type"] for condition in conditions if condition["status"] == "True"), "Unknown")


RESOURCES = ResourceStateCollector()
REGISTRY.register(RESOURCES)
