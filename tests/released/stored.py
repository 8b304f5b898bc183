"""Helpers shared by the generator and the tests of the release archives."""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np

from idscore.api.serving import ServingSettings
from idscore.artifacts.repository import ArtifactRepository, compute_checksum
from idscore.ingest.sources.file_tracker import MAX_ROTATION_SECONDS
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.service.delivery.outbox import Outbox
from idscore.service.delivery.sinks import StoreSink
from idscore.service.inputs.poller import InputPoller
from idscore.service.inputs.stream_processor import ServiceContext
from idscore.service.metrics import ServiceMetrics
from idscore.service.state_store import StateStore
from idscore.service.workers import Heartbeat
from idscore.storage.base import FileEntry
from idscore.storage.filesystem import FilesystemBackend
from idscore.storage.router import Storage

BUCKET = "s3://acme"
STORE, SENSOR, LIVE = f"{BUCKET}/ids", f"{BUCKET}/sensor", f"{BUCKET}/live"
STATE = f"{STORE}/state/acme/office"
SINKS = [f"{BUCKET}/alerts", f"{BUCKET}/late-alerts"]


storage = Storage()
repository = ArtifactRepository(storage, STORE)


class DirectoryBucketBackend(FilesystemBackend):
    """A fake S3 backend whose URLs and ETags do not depend on the extraction path or time."""

    def __init__(self, directory):
        self.directory = directory

    def _to_local_path(self, url):
        assert url.startswith(BUCKET)
        return f"{self.directory}{url.removeprefix(BUCKET)}"

    def list(self, url):
        entries = super().list(self._to_local_path(url))
        files = {
            f"{BUCKET}{entry.url.removeprefix(str(self.directory))}": Path(entry.url) for entry in entries
        }
        return [
            FileEntry(url, file.stat().st_size, compute_checksum(file.read_bytes()), 0)
            for url, file in files.items()
        ]

    def open(self, url):
        return super().open(self._to_local_path(url))

    def read(self, url, start=0, length=None):
        return super().read(self._to_local_path(url), start, length)

    def write(self, url, data):
        super().write(self._to_local_path(url), data)

    def delete(self, url):
        super().delete(self._to_local_path(url))


def mount_bucket(directory):
    """Return a context manager that routes every Storage to `directory`."""
    return patch.object(Storage, "_get_backend", lambda self, url: DirectoryBucketBackend(directory))


def compute_predictions(bundle):
    """Return the predictions of `bundle` on the stored capture, by column."""
    parts = [
        bundle.score(batch)
        for batch in read_batches(
            storage, resolve_inputs(storage, [LIVE]), bundle.reader_settings, ReadStatistics()
        )
    ]
    numeric_columns = {
        name: np.concatenate([vars(batch)[name] for batch in parts]).tolist() for name in ("score", "alert")
    }
    string_columns = {
        name: [value for batch in parts for value in vars(batch)[name].to_pylist()]
        for name in ("family", "cluster")
    }
    return numeric_columns | string_columns


class SteppedService:
    """A service that polls SENSOR on demand, with a fake clock."""

    def __init__(self, bundle):
        self.now = 1000.0
        self.serving = serving = ServingSettings(
            inputs=[{"url": SENSOR}], sinks=[{"url": url} for url in SINKS]
        )
        self.sinks = [StoreSink(storage, url) for url in SINKS]
        state, metrics = StateStore(storage, STATE), ServiceMetrics(bundle, serving)
        self.outbox = Outbox(state, self.sinks, metrics)
        context = ServiceContext(bundle, serving, state, self.outbox, Heartbeat(), metrics)
        self.poller = InputPoller(context, lambda: self.now)

    def receive_file(self, name):
        storage.write(f"{SENSOR}/{name}", storage.read(f"{LIVE}/{name}"))
        self.poller.poll()

    def flush_alerts(self):
        """Process the last file, advance past the idle timeout, and return the alerts of each sink."""
        self.receive_file("2.pcap")
        self.now += 2 * MAX_ROTATION_SECONDS
        self.poller.poll()
        for sink in self.sinks:
            list(self.outbox.deliver(sink))
        return [self._read_alerts(url) for url in SINKS]

    def _read_alerts(self, url):
        lines = [line for entry in storage.list(url) for line in storage.read(entry.url).splitlines()]
        return sorted(map(json.loads, lines), key=lambda event: event["alert"]["metadata"]["incident_id"])
