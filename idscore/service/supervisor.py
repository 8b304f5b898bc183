"""Runs the service's threads: one to read the inputs, one for each sink, and one to expire cases."""

import logging
import time
from datetime import UTC, datetime, timedelta
from functools import partial

from idscore.api.serving import ServingSettings
from idscore.detection.bundle import Bundle
from idscore.errors import IdscoreError, InputError
from idscore.feedback.case_expiry import expire_payloads
from idscore.service.delivery.base import Sink
from idscore.service.delivery.outbox import Outbox
from idscore.service.delivery.sinks import STDOUT, create_sinks
from idscore.service.inputs.poller import InputPoller
from idscore.service.inputs.stream_processor import ServiceContext
from idscore.service.metrics import ServiceMetrics
from idscore.service.state_store import StateStore
from idscore.service.workers import Heartbeat, Worker
from idscore.storage.router import Storage, canonicalize_url

log = logging.getLogger(__name__)

_STOP_TIMEOUT_SECONDS = 10
"""Applies to reading, and then to delivery. Both fit in a pod's 30 s termination grace period."""
_MAX_BACKOFF_SECONDS = 60
_EXPIRY_INTERVAL_SECONDS = 6 * 3600


def _deliver_alerts(outbox: Outbox, sink: Sink, heartbeat: Heartbeat) -> bool:
    for _ in outbox.deliver(sink):
        heartbeat.record()
    return False


def _expire_case_payloads(state: StateStore, retention_days: int, heartbeat: Heartbeat) -> bool:
    cutoff_date = datetime.now(UTC).date() - timedelta(retention_days)
    for error in expire_payloads(state.storage, state.cases_url, cutoff_date):
        if error:
            log.error("%s; its payloads are retained until you delete it", error)
        heartbeat.record_or_stop()
    return False


class Supervisor:
    """Starts and stops the threads. With no inputs it starts none, and needs no state or sink credentials."""

    def __init__(
        self,
        bundle: Bundle,
        storage: Storage,
        serving: ServingSettings,
        state_url: str,
        metrics: ServiceMetrics,
    ) -> None:
        self._bundle, self._storage, self._serving, self._metrics = bundle, storage, serving, metrics
        self._state_url = canonicalize_url(state_url)
        self._sinks = create_sinks(storage, serving.sinks) if serving.inputs else []
        for url in (canonicalize_url(spec.url) for spec in serving.inputs):
            if url == STDOUT:
                raise InputError(
                    "the service follows directories and prefixes; pipe into `idscore detect` instead"
                )
            if url in (*(sink.key for sink in self._sinks), self._state_url):
                raise InputError(f"{url}: an input cannot also be a sink, or the state directory")
        for sink in self._sinks:
            metrics.add_sink(sink.name)
        self._poller: InputPoller | None = None
        reader = Worker(
            "inputs", self._poll_inputs, serving.poll_interval, on_error=metrics.input_failures.inc
        )
        self._readers = [reader] if serving.inputs else []
        self._senders: list[Worker] = []
        self._expiry_workers: list[Worker] = []
        """They sleep for hours, so their heartbeats are excluded from the health check."""

    def start(self) -> None:
        for reader in self._readers:
            reader.start()

    def stop(self) -> None:
        """Stop reading, and then delivery. Interrupted work is repeated after a restart."""
        for workers, run_final_step in ((self._readers + self._expiry_workers, False), (self._senders, True)):
            deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
            for worker in workers:
                worker.stop(run_final_step)
            for worker in workers:
                worker.join(max(0, deadline - time.monotonic()))

    def is_ready(self) -> bool:
        return bool(self._poller) or not self._readers

    def is_healthy(self) -> bool:
        return all(worker.is_healthy() for worker in (*self._readers, *self._senders))

    def get_failure(self) -> IdscoreError | None:
        workers = (*self._readers, *self._senders, *self._expiry_workers)
        return next((worker.failure for worker in workers if worker.failure), None)

    def _poll_inputs(self, heartbeat: Heartbeat) -> bool:
        if not self._poller:
            state = StateStore(self._storage, self._state_url)
            outbox = Outbox(state, self._sinks, self._metrics)
            context = ServiceContext(self._bundle, self._serving, state, outbox, heartbeat, self._metrics)
            self._poller = InputPoller(context)
            for sink in self._sinks:
                failures = self._metrics.sink_failures.labels(sink.name)
                sender = Worker(
                    sink.name, partial(_deliver_alerts, outbox, sink), 1, _MAX_BACKOFF_SECONDS, failures.inc
                )
                sender.start()
                self._senders.append(sender)
            expiry_worker = Worker(
                "cases",
                partial(_expire_case_payloads, state, self._serving.case_payload_days),
                _EXPIRY_INTERVAL_SECONDS,
            )
            expiry_worker.start()
            self._expiry_workers.append(expiry_worker)
            inputs = ", ".join(spec.url for spec in self._serving.inputs)
            log.info("following %s, with its state in %s", inputs, state.url)
        return self._poller.poll()
