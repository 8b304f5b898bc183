"""Runs detection on one followed stream.

Each step starts from a checkpoint, appends to the outbox, and only then creates the next checkpoint. So a
step that fails, or is killed, can be repeated.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

from idscore.alerts.formats import eve
from idscore.alerts.incident import Incident
from idscore.api.serving import ServingSettings
from idscore.detection.bundle import Bundle
from idscore.detection.stream_detector import IncompatibleRecordsError, StreamDetector
from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.ingest.sources.base import ResumableChunk, Source
from idscore.ingest.sources.file_tracker import compute_digest
from idscore.service.delivery.outbox import Outbox
from idscore.service.inputs.checkpoint import StreamCheckpoint
from idscore.service.metrics import INPUTS_SOURCE, ServiceMetrics
from idscore.service.state_store import StateStore
from idscore.service.workers import Heartbeat, format_unexpected_error

log = logging.getLogger(__name__)

MAX_SEGMENT_INCIDENTS = 5000
RETRY_DELAY_SECONDS = 300


@dataclass(frozen=True)
class ServiceContext:
    """The settings and components that all streams of a service share."""

    bundle: Bundle
    serving: ServingSettings
    state: StateStore
    outbox: Outbox
    heartbeat: Heartbeat
    metrics: ServiceMetrics

    def create_checkpoint(self, stream: str, now: float) -> StreamCheckpoint:
        """Return the checkpoint of a stream that has not been read."""
        return StreamCheckpoint(
            stream=stream,
            reader_settings=self.bundle.reader_settings,
            incident_window=self.serving.incident_window,
            last_active_time=now,
        )


def _compute_incident_digest(incident: Incident) -> str:
    """Hash the incident's content. Stored checkpoints contain digests of its EVE form."""
    return compute_digest(eve.format_incident(incident))


class StreamProcessor:
    """Reads the chunks of `source` from the position in `checkpoint`."""

    def __init__(self, context: ServiceContext, source: Source, checkpoint: StreamCheckpoint) -> None:
        self._context, self.source = context, source
        self.checkpoint = self._saved_checkpoint = checkpoint
        self._cached_detector: StreamDetector | None = None
        """It is in the state of the checkpoint's snapshot, so the next chunk need not restore that."""

    def poll(self, now: float, after_outage: bool) -> None:
        """Poll the source, and flush the stream if it is idle or if the settings have changed."""
        cursor = self.source.poll(self.checkpoint.cursor, now, after_outage)
        if cursor is not self.checkpoint.cursor:
            self.checkpoint = self.checkpoint.copy_with(cursor=cursor)
        settings = {
            "reader_settings": self._context.bundle.reader_settings,
            "incident_window": self._context.serving.incident_window,
        }
        if any(getattr(self.checkpoint, name) != value for name, value in settings.items()):
            # Open flows and incidents are valid only under the settings that created them.
            self._flush_stream()
            self.checkpoint = self.checkpoint.copy_with(**settings, sent_digests=None, previous_snapshot=b"")
        if self.source.is_idle():
            self._flush_stream()

    def process_next_chunk(self, now: float) -> bool:
        """Process or defer one chunk. Return False if none was ready."""
        chunk = self.source.get_next_chunk(self.checkpoint.cursor)
        if not chunk:
            return False
        try:
            with self._context.metrics.file_seconds.time():
                self.checkpoint = self._process_chunk(chunk).copy_with(last_active_time=now)
            self.source.commit(chunk)
        except UnavailableError:
            raise
        except NotFoundError:
            # The source reports the loss at its next poll, unless the chunk exists again.
            self.source.defer(chunk, self._context.serving.poll_interval)
        except IncompatibleRecordsError as error:
            log.error("%s; the file is skipped until a restart", error)
            self.source.defer(chunk, math.inf)
            self._count_file("incompatible")
        except Exception as error:
            cause = (
                error
                if isinstance(error, IdscoreError)
                else f"{chunk.name}: {format_unexpected_error(error)}"
            )
            log.error("%s; retrying in %d s", cause, RETRY_DELAY_SECONDS)
            self.source.defer(chunk, RETRY_DELAY_SECONDS)
            self._count_file("unreadable")
        return True

    def release_detector(self) -> None:
        """Free the tables of flows and hosts, so that only one stream's are in memory at a time."""
        self._cached_detector = None

    def save_checkpoint(self) -> None:
        """Store the checkpoint if it has changed."""
        if self.checkpoint is not self._saved_checkpoint:
            self.checkpoint.save(self._context.state)
            self._saved_checkpoint = self.checkpoint

    def _process_chunk(self, chunk: ResumableChunk) -> StreamCheckpoint:
        """Send the chunk's incidents to the outbox, and return the checkpoint that follows it."""
        detector, self._cached_detector = self._cached_detector, None
        checkpoint = self.checkpoint
        start_snapshot, previous_digests = checkpoint.snapshot, frozenset[str]()
        if chunk.replaces_previous and checkpoint.sent_digests is not None:
            log.warning("%s: was modified after it was read, and is read again", chunk.name)
            detector, start_snapshot, previous_digests = (
                None,
                checkpoint.previous_snapshot,
                checkpoint.sent_digests,
            )

        detector = detector or self._restore_detector(start_snapshot)
        digests, outcome = set(previous_digests), "read"
        try:
            self._send_incidents(
                detector.read(chunk, lambda byte_count: self._context.heartbeat.record()), digests
            )
        except IncompatibleRecordsError, NotFoundError:
            raise
        except InputError as error:
            log.error("%s; the records before the error are used", error)
            outcome = "broken"
        self._count_file(outcome)
        statistics, incident_count = detector.statistics, len(digests - previous_digests)
        skipped = "".join(f"; skipped {count} {reason}" for reason, count in statistics.skipped.items())
        log.info(
            "%s: %d records, %d incidents%s", chunk.name, statistics.record_count, incident_count, skipped
        )
        for warning in statistics.warnings:
            log.warning("%s", warning)
        self._export_counts(detector)
        next_checkpoint = checkpoint.copy_with(
            cursor=chunk.cursor,
            is_flushed=False,
            sent_digests=frozenset(digests),
            snapshot=detector.take_snapshot(),
            previous_snapshot=start_snapshot,
        )
        self._cached_detector = detector
        return next_checkpoint

    def _flush_stream(self) -> None:
        checkpoint = self.checkpoint
        if checkpoint.is_flushed:
            return
        detector, previous_digests = self._restore_detector(checkpoint.snapshot), checkpoint.sent_digests
        digests = set(previous_digests or ())
        try:
            self._send_incidents(detector.finish(), digests)
        except IncompatibleRecordsError as error:
            log.error("%s; its open flows are dropped", error)
            self._count_file("incompatible")
        self._export_counts(detector)
        log.info("%s: flushed, %d incidents", checkpoint.stream, len(digests) - len(previous_digests or ()))
        self.checkpoint = checkpoint.copy_with(
            is_flushed=True,
            sent_digests=None if previous_digests is None else frozenset(digests),
            snapshot=detector.take_snapshot(),
        )

    def _restore_detector(self, snapshot: bytes) -> StreamDetector:
        checkpoint, context = self.checkpoint, self._context
        detector = StreamDetector(
            context.bundle,
            context.state.storage,
            checkpoint.stream,
            context.serving.model_copy(update={"incident_window": checkpoint.incident_window}),
            checkpoint.reader_settings,
            context.state.cases_url,
        )
        if snapshot:
            detector.restore(snapshot)
        return detector

    def _count_file(self, outcome: str) -> None:
        self._context.metrics.files.labels(outcome).inc()

    def _export_counts(self, detector: StreamDetector) -> None:
        """Move the detector's counts to the metrics. It follows a successful step, so a retry counts once."""
        metrics, statistics = self._context.metrics, detector.statistics
        metrics.record_scored_batch(INPUTS_SOURCE, detector.cluster_counts, statistics.skipped)
        for rule_name, suppressed_count in detector.suppressed_counts.items():
            metrics.suppressed_records.labels(rule_name).inc(suppressed_count)
        for counts in (
            detector.cluster_counts,
            detector.suppressed_counts,
            statistics.skipped,
            statistics.warnings,
        ):
            counts.clear()
        statistics.record_count = 0

    def _send_incidents(self, incident_batches: Iterator[list[Incident]], digests: set[str]) -> None:
        """Append the incidents whose digests are not in `digests` to the outbox, and add their digests."""
        pending: list[Incident] = []
        try:
            for incidents in incident_batches:
                self._context.heartbeat.record_or_stop()
                for incident in incidents:
                    if (digest := _compute_incident_digest(incident)) not in digests:
                        digests.add(digest)
                        pending.append(incident)
                    if len(pending) == MAX_SEGMENT_INCIDENTS:
                        self._append_segment(pending)
                        pending = []
        except InputError:
            self._append_segment(pending)
            raise
        self._append_segment(pending)

    def _append_segment(self, incidents: list[Incident]) -> None:
        if incidents:
            self._context.outbox.append(incidents)
            for incident in incidents:
                self._context.metrics.incidents.labels(incident.family).inc()
