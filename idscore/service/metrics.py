"""The Prometheus metrics. Except for stream names, label values come from the spec, model or constants."""

from collections.abc import Iterable, Mapping
from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from idscore.api.serving import ServingSettings
from idscore.detection.bundle import Bundle
from idscore.feedback.case_store import ANOMALY
from idscore.service.drift import DriftTracker

INPUTS_SOURCE, HTTP_SOURCE = "inputs", "http"
FILE_OUTCOMES = ("read", "broken", "incompatible", "unreadable", "vanished")
_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


def _initialize_series(counter: Counter, label_values: Iterable[str]) -> None:
    """Create a zero series per label value, as Prometheus detects no increase in a series' first sample."""
    for label_value in label_values:
        counter.labels(label_value)


class ServiceMetrics:
    """Registers and exposes the metrics that /metrics exports."""

    def __init__(self, bundle: Bundle, serving: ServingSettings) -> None:
        disable_created_metrics()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        create_counter = partial(Counter, namespace="idscore", registry=self.registry)
        create_gauge = partial(Gauge, namespace="idscore", registry=self.registry)
        create_histogram = partial(
            Histogram, namespace="idscore", registry=self.registry, buckets=_DURATION_BUCKETS
        )
        create_gauge("model_info", "The model that serves.", ["version"]).labels(bundle.version).set(1)

        self._records = create_counter("records", "Records scored.", ["source"])
        self._skipped = create_counter(
            "skipped", "Packets and lines that are in no record.", ["source", "reason"]
        )
        self.suppressed_records = create_counter("suppressed", "Alerting records that a rule hid.", ["rule"])
        self.incidents = create_counter("incidents", "Incidents put in the outbox.", ["family"])

        self.files = create_counter("files", "Input files, by outcome.", ["outcome"])
        self.file_seconds = create_histogram("file_seconds", "Time to read and score a file.")
        self.unread_files = create_gauge("unread_files", "Files that are listed and not yet read.", ["state"])
        self.lag_seconds = create_gauge(
            "lag_seconds", "How long the oldest file that is ready to be read has waited."
        )
        self.input_idle_seconds = create_gauge(
            "input_idle_seconds", "Time since a file of this input was read.", ["input"]
        )
        self.stream_idle_seconds = create_gauge(
            "stream_idle_seconds", "Time since a file of this stream was read.", ["stream"]
        )
        self.input_failures = create_counter(
            "input_failures", "Failures to list an input or to keep the state."
        )

        self.outbox_alerts = create_gauge("outbox_alerts", "Alerts that wait for a sink.", ["sink"])
        self.sink_alerts = create_counter(
            "sink_alerts", "Alerts that a sink took or rejected.", ["sink", "outcome"]
        )
        self.sink_failures = create_counter(
            "sink_failures", "Deliveries that failed, to be tried again.", ["sink"]
        )

        self.requests = create_counter("http_requests", "Scoring requests, by status.", ["code"])
        self.request_seconds = create_histogram(
            "http_request_seconds", "Time to answer a request with scores."
        )

        _initialize_series(self._records, (INPUTS_SOURCE, HTTP_SOURCE))
        _initialize_series(self.suppressed_records, (rule.name for rule in serving.suppress))
        _initialize_series(self.incidents, (*bundle.classes[1:], ANOMALY))
        _initialize_series(self.files, FILE_OUTCOMES)

        self._drift_trackers = {
            source: DriftTracker(bundle.cluster_fractions) for source in (INPUTS_SOURCE, HTTP_SOURCE)
        }
        drift_distance = create_gauge(
            "drift", "The share of recent records that would have to change leaf.", ["source"]
        )
        drift_weight = create_gauge("drift_records", "Recent records, weighted by their age.", ["source"])
        leaf_fraction = create_gauge("cluster_share", "A leaf's share of the records.", ["source", "cluster"])
        for source, tracker in self._drift_trackers.items():
            drift_distance.labels(source).set_function(tracker.compute_distance)
            drift_weight.labels(source).set_function(tracker.get_record_weight)
        for leaf in bundle.scorer.tree.list_leaves():
            leaf_fraction.labels("training", leaf).set(bundle.cluster_fractions.get(leaf, 0))
            for source, tracker in self._drift_trackers.items():
                leaf_fraction.labels(source, leaf).set_function(partial(tracker.get_leaf_fraction, leaf))

    def add_sink(self, name: str) -> None:
        """Create the zero series of the sink `name`."""
        self.sink_failures.labels(name)
        for outcome in ("delivered", "rejected"):
            self.sink_alerts.labels(name, outcome)

    def record_scored_batch(
        self, source: str, records_by_leaf: Mapping[str, int], skipped: Mapping[str, int]
    ) -> None:
        """Update the counters and drift of `source`. `skipped` counts packets and lines by reason."""
        self._records.labels(source).inc(sum(records_by_leaf.values()))
        self._drift_trackers[source].add(records_by_leaf)
        for reason, skipped_count in skipped.items():
            self._skipped.labels(source, reason).inc(skipped_count)
