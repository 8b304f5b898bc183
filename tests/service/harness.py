"""Runs the input poller on a directory with the real model, one step at a time on a simulated clock."""

import os
from dataclasses import dataclass, field
from itertools import count

from idscore.alerts.formats.eve import format_incident
from idscore.api.serving import ServingSettings
from idscore.detection.stream_detector import StreamDetector
from idscore.ingest.sources.base import MIN_IDLE_SECONDS
from idscore.ingest.sources.file_chunks import iter_chunks
from idscore.ingest.sources.listing import resolve_inputs
from idscore.service.delivery.outbox import Outbox
from idscore.service.delivery.sinks import StoreSink
from idscore.service.inputs.poller import InputPoller
from idscore.service.inputs.stream_processor import ServiceContext
from idscore.service.metrics import ServiceMetrics
from idscore.service.state_store import StateStore
from idscore.service.workers import Heartbeat
from idscore.storage.router import Storage
from tests.service.traffic import read_alert_lines

IDLE_SECONDS = MIN_IDLE_SECONDS


@dataclass(frozen=True)
class FaultInjectionStorage(Storage):
    """Local storage with a hook that may raise before each operation. It simulates a failing store."""

    hooks: list = field(default_factory=list)

    def _get_backend(self, url):
        for hook in self.hooks:
            hook(url)
        return super()._get_backend(url)


class ServiceHarness:
    def __init__(self, bundle, directory):
        self.bundle, self.directory, self.input_directory, self.now = (
            bundle,
            directory,
            directory / "in",
            1000.0,
        )
        self.storage = FaultInjectionStorage()
        self.sinks = [StoreSink(self.storage, str(directory / name)) for name in ("out", "copy")]
        self.modified_times = count(1)
        self.start()

    def start(self, **settings):
        urls = {
            "inputs": [{"url": str(self.input_directory)}],
            "sinks": [{"url": sink.key} for sink in self.sinks],
        }
        self.state = state = StateStore(self.storage, str(self.directory / "state"))
        self.serving = serving = ServingSettings(**urls, **settings)
        self.metrics = ServiceMetrics(self.bundle, serving)
        self.outbox = Outbox(state, self.sinks, self.metrics)
        context = ServiceContext(self.bundle, serving, state, self.outbox, Heartbeat(), self.metrics)
        self.poller = InputPoller(context, lambda: self.now)

    def write_input(self, name, data):
        path = self.input_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (0, next(self.modified_times)))

    def write_captures(self, captures, subdirectory="."):
        for index, capture in enumerate(captures):
            self.write_input(f"{subdirectory}/{index}.pcap", capture)

    def poll_after(self, *delays):
        """Poll and deliver now, and after each delay in seconds."""
        for seconds in (0, *delays):
            self.now += seconds
            self.poller.poll()
            for sink in self.sinks:
                list(self.outbox.deliver(sink))

    def poll_until_idle(self):
        self.poll_after(10, IDLE_SECONDS, 1)

    def read_alerts(self, sink="out"):
        return sorted(read_alert_lines(Storage(), self.directory / sink))

    def get_metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"idscore_{name}", labels)

    def detect_expected_alerts(self, subdirectory="."):
        url = str(self.input_directory / subdirectory)
        detector = StreamDetector(self.bundle, Storage(), url, ServingSettings(), self.bundle.reader_settings)
        chunks = iter_chunks(Storage(), resolve_inputs(Storage(), [url]))
        incident_batches = [incidents for chunk in chunks for incidents in detector.read(chunk)]
        lines = [
            format_incident(incident).strip()
            for incidents in (*incident_batches, *detector.finish())
            for incident in incidents
        ]
        assert len(lines) >= 4
        return sorted(lines)
