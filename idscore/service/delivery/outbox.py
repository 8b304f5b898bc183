"""Stores incidents until every sink has them. Each sink has a separate cursor and format."""

import hashlib
import itertools
import json
import logging
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from idscore.alerts.incident import Incident
from idscore.artifacts.service_state import StateFile, get_segment_alert_count
from idscore.errors import IdscoreError, UnavailableError
from idscore.service.delivery.base import Alert, RejectedError, Sink, get_alert_file_name
from idscore.service.metrics import ServiceMetrics
from idscore.service.state_migration import migrate_outbox_event
from idscore.service.state_store import StateStore
from idscore.storage.router import join_url

log = logging.getLogger(__name__)

MAX_PENDING_REJECTIONS = 10_000
"""After this many consecutive rejections, no later segment is read until the sink accepts an alert."""


def _get_sink_id(sink: Sink) -> str:
    return hashlib.sha256(sink.key.encode()).hexdigest()[:16]


def _get_cursor_path(sink: Sink) -> str:
    return StateFile.SINK_CURSOR.get_path(_get_sink_id(sink))


def _parse_incident(line: bytes) -> Incident:
    fields = json.loads(line)
    return migrate_outbox_event(fields) if "event_type" in fields else Incident.from_dict(fields)


def split_batches(alerts: Iterable[Alert], max_bytes: int) -> Iterator[list[Alert]]:
    """Yield batches of at most `max_bytes`. An alert that is larger is a batch by itself."""
    batch: list[Alert] = []
    batch_bytes = 0
    for alert in alerts:
        if batch and batch_bytes + len(alert.line) > max_bytes:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(alert)
        batch_bytes += len(alert.line)
    if batch:
        yield batch


@dataclass
class _DeliveryState:
    """One sink's progress through the segments. Only `cursor` is stored."""

    cursor: str
    last_read_segment: str
    unsent: deque[list[Alert]] = field(default_factory=deque)
    """The rest of the last segment. Without it, a rate-limited sink would never finish a segment."""
    pending_rejections: deque[list[Alert]] = field(default_factory=deque)
    """Single alerts that were rejected since the sink last accepted any. The sink may be misconfigured."""
    final_attempts: deque[list[Alert]] = field(default_factory=deque)
    """Alerts that were rejected before the sink accepted another."""
    last_rejection: str = ""


class Outbox:
    """One thread appends, and one thread for each sink delivers. A cursor is the last segment delivered."""

    def __init__(self, state: StateStore, sinks: Sequence[Sink], metrics: ServiceMetrics) -> None:
        self._state, self._metrics = state, metrics
        self._segments = sorted(state.list_names(StateFile.OUTBOX_SEGMENT))
        cursors = {sink.key: (state.read(_get_cursor_path(sink)) or b"").decode() for sink in sinks}
        self._deliveries = {key: _DeliveryState(cursor, cursor) for key, cursor in cursors.items()}
        # Names must increase across restarts, even without owner.json, or a cursor would skip new segments.
        last_generation = max(["", *self._segments, *cursors.values()]).partition("-")[0]
        self._generation = max(state.generation, int(last_generation or 0) + 1)
        self._sequence_numbers = itertools.count()
        self._lock = threading.Lock()
        for sink in sinks:
            metrics.outbox_alerts.labels(sink.name).set_function(partial(self._count_undelivered, sink))

    def append(self, incidents: Sequence[Incident]) -> None:
        """Store `incidents` as one segment, and return once it is durable."""
        segment = f"{self._generation:08}-{next(self._sequence_numbers):012}-{len(incidents)}"
        lines = "".join(
            json.dumps(incident.to_dict(), separators=(",", ":")) + "\n" for incident in incidents
        )
        try:
            self._state.write(StateFile.OUTBOX_SEGMENT.get_path(segment), lines.encode())
        except IdscoreError as error:
            raise UnavailableError(str(error)) from error
        with self._lock:
            self._segments.append(segment)

    def deliver(self, sink: Sink) -> Iterator[None]:
        """Send `sink` the incidents after its cursor, and yield after each batch."""
        delivery = self._deliveries[sink.key]
        while True:
            while queue := delivery.final_attempts or delivery.unsent:
                self._send_next_batch(sink, delivery, queue)
                yield
            if not delivery.pending_rejections and delivery.cursor != delivery.last_read_segment:
                self._state.write(_get_cursor_path(sink), delivery.last_read_segment.encode())
                delivery.cursor = delivery.last_read_segment
            can_continue = len(delivery.pending_rejections) < MAX_PENDING_REJECTIONS
            if can_continue and (segments := self._list_segments_after(delivery.last_read_segment)):
                delivery.unsent = deque(
                    split_batches(self._read_alerts(segments[0], sink), sink.max_batch_bytes)
                )
                delivery.last_read_segment = segments[0]
                continue
            self._delete_delivered_segments()
            if not delivery.pending_rejections:
                return
            self._send_next_batch(sink, delivery, delivery.pending_rejections)
            if delivery.pending_rejections:
                raise UnavailableError(f"{delivery.last_rejection}, and the sink has accepted no alert since")

    def _read_alerts(self, segment: str, sink: Sink) -> Iterator[Alert]:
        # The segment is missing if the previous owner delivered it while stopping.
        lines = (self._state.read(StateFile.OUTBOX_SEGMENT.get_path(segment)) or b"").splitlines()
        return (Alert(incident, sink.format_incident(incident)) for incident in map(_parse_incident, lines))

    def _send_next_batch(self, sink: Sink, delivery: _DeliveryState, queue: deque[list[Alert]]) -> None:
        """Send the first batch in `queue`. A rejected batch is halved, to isolate the invalid alert."""
        alerts = queue[0]
        try:
            sink.deliver(alerts)
        except RejectedError as error:
            delivery.last_rejection = str(error)
            if queue is delivery.final_attempts:
                self._store_rejected_alert(sink, alerts[0], error)
            queue.popleft()
            if middle := len(alerts) // 2:
                queue.extendleft([alerts[middle:], alerts[:middle]])
            elif queue is not delivery.final_attempts:
                delivery.pending_rejections.append(alerts)
        else:
            queue.popleft()
            delivery.final_attempts += delivery.pending_rejections
            delivery.pending_rejections.clear()
            self._metrics.sink_alerts.labels(sink.name, "delivered").inc(len(alerts))

    def _store_rejected_alert(self, sink: Sink, alert: Alert, error: RejectedError) -> None:
        path = StateFile.REJECTED_ALERT.get_path(f"{_get_sink_id(sink)}/{get_alert_file_name([alert])}")
        self._state.write(path, alert.line)
        log.error(
            "%s: rejected an alert (%s), saved as %s", sink.name, error, join_url(self._state.url, path)
        )
        self._metrics.sink_alerts.labels(sink.name, "rejected").inc()

    def _list_segments_after(self, cursor: str) -> list[str]:
        with self._lock:
            return self._segments[bisect_right(self._segments, cursor) :]

    def _count_undelivered(self, sink: Sink) -> int:
        return sum(map(get_segment_alert_count, self._list_segments_after(self._deliveries[sink.key].cursor)))

    def _delete_delivered_segments(self) -> None:
        with self._lock:
            min_cursor = min(delivery.cursor for delivery in self._deliveries.values())
            delivered = [segment for segment in self._segments if segment <= min_cursor]
        for segment in delivered:
            self._state.delete(StateFile.OUTBOX_SEGMENT.get_path(segment))
        with self._lock:
            self._segments = [segment for segment in self._segments if segment > min_cursor]
