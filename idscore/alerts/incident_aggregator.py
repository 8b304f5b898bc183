"""Aggregates a stream's findings into incidents: one for each source, family and window of event time."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from idscore.alerts.event_time_windows import (
    CLOCK_BLOCK_RECORDS,
    NO_TIME,
    EventTimeWindows,
    StreamClock,
    get_event_times,
)
from idscore.alerts.findings import Findings
from idscore.alerts.incident import SCORE_DECIMALS, Incident, get_alert_family
from idscore.alerts.incident_merging import group_by_attack, is_single_host, merge_incidents
from idscore.feedback.case_store import (
    ANOMALY,
    MANY_SOURCES,
    MAX_INCIDENT_RECORDS,
    CaseWriter,
    ClosedIncident,
)
from idscore.records.arrow_conversion import from_numpy, to_numpy

MAX_SOURCES = 1000
"""For one family and window. Further sources share one incident, which bounds a spoofed flood."""

MAX_OPEN_INCIDENTS = 50_000
"""Above this count, all open incidents close early. Only erratic timestamps cause that."""

type PeakDescriber = Callable[[np.ndarray], list[dict[str, Any]]]
"""Returns `Incident.peak` for each of these row indices of the current batch."""


class _FindingGroup(NamedTuple):
    """Findings in one batch that have one incident key, and between which no window can close."""

    first_row: int
    window: int
    family: str
    source: str | None
    flow_count: int
    first_time: int
    last_time: int
    score: float
    peak_row: int
    row_indices: np.ndarray


class _CaseRows(NamedTuple):
    """The rows that a group adds to an incident, which had `previous_count` records before them."""

    incident_id: str
    previous_count: int
    row_indices: np.ndarray


def _encode_strings(column: pa.Array) -> tuple[np.ndarray, list[Any]]:
    """Return a code for each value, and the value of each code. Null has a code too."""
    encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.indices, 0), encoded.dictionary.to_pylist()


def _to_closed_incident(incident: Incident, merged_into: str | None = None) -> ClosedIncident:
    times = incident.first_time, incident.last_time
    return ClosedIncident(
        incident.id, incident.source, incident.family, *times, incident.flow_count, merged_into
    )


def _select_case_rows(additions: list[_CaseRows]) -> tuple[np.ndarray, list[str]]:
    """Return the rows that are among the first MAX_INCIDENT_RECORDS of their incidents, and their ids."""
    by_id: dict[str, tuple[int, list[np.ndarray]]] = {}
    for incident_id, previous_count, rows in additions:
        by_id.setdefault(incident_id, (max(MAX_INCIDENT_RECORDS - previous_count, 0), []))[1].append(rows)
    selected = {key: np.sort(np.concatenate(parts))[:capacity] for key, (capacity, parts) in by_id.items()}
    ids = np.repeat(list(selected), [len(rows) for rows in selected.values()]).tolist() if selected else []
    return np.concatenate([np.zeros(0, np.intp), *selected.values()]), ids


class IncidentAggregator:
    """The open incidents of one stream. The same records give the same incidents, however they are batched.

    A record that arrives after its window has closed opens a further incident, with a new id.
    """

    def __init__(self, stream: str, windows: EventTimeWindows, cases: CaseWriter | None = None) -> None:
        self._stream, self._windows, self._cases = stream, windows, cases
        self._clock = StreamClock()
        self._open_incidents: dict[tuple[int, str, str | None], Incident] = {}
        self._source_counts: Counter[tuple[int, str]] = Counter()
        self._incidents_by_source: dict[tuple[int, str | None], list[Incident]] = {}
        self._last_closed_window = NO_TIME

    def add_batch(
        self, batch: pa.RecordBatch, findings: Findings, describe_peaks: PeakDescriber
    ) -> list[Incident]:
        """Consume the stream's next records and their findings, and return the incidents that closed."""
        batch_offset, previous_time = self._clock.record_count, self._clock.now
        end_times = get_event_times(batch, "end", "start")
        clock_times = self._clock.advance(end_times)
        closes_window = self._windows.find_closing_records(previous_time, clock_times)
        starts_block = (batch_offset + np.arange(len(batch))) % CLOCK_BLOCK_RECORDS == 0
        boundaries = np.flatnonzero(closes_window | starts_block)

        groups = self._group_findings(batch, findings, end_times, boundaries)
        group = next(groups, None)
        closed_sets: list[list[Incident]] = []
        new_peaks: dict[tuple[str, str], Incident] = {}
        case_rows: list[_CaseRows] = []
        for row in [*boundaries.tolist(), len(batch)]:
            while group and group.first_row < row:
                incident = self._add_group(group, batch_offset)
                if self._cases:
                    previous_count = self._count_records_with_id(incident) - group.flow_count
                    case_rows.append(_CaseRows(incident.id, previous_count, group.row_indices))
                if incident.peak_record_index >= batch_offset:
                    new_peaks[incident.id, incident.family] = incident
                group = next(groups, None)
            if self._open_incidents and row < len(batch):
                now = int(clock_times[row])
                closed_sets.append(self._close_due_windows(now, closes_window[row], starts_block[row]))

        if new_peaks:
            rows = np.array([incident.peak_record_index - batch_offset for incident in new_peaks.values()])
            for incident, peak in zip(new_peaks.values(), describe_peaks(rows), strict=True):
                incident.peak = peak
        if self._cases:
            self._cases.add(batch, *_select_case_rows(case_rows))
        return [incident for closed in closed_sets for incident in self._finalize_incidents(closed)]

    def flush(self) -> list[Incident]:
        """Close and return every incident, as at the end of the stream. More records may follow."""
        self._clock = StreamClock(self._clock.record_count)
        return self._finalize_incidents(self._close_windows(lambda window: True))

    def take_snapshot(self) -> dict[str, Any]:
        """Return the clock and the open incidents as JSON values."""
        incidents = [incident.to_dict() for incident in self._open_incidents.values()]
        return {"clock": self._clock.to_dict(), "last_closed": self._last_closed_window, "open": incidents}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Load a result of `take_snapshot` into a new aggregator."""
        self._clock, self._last_closed_window = (
            StreamClock.from_dict(snapshot["clock"]),
            snapshot["last_closed"],
        )
        for incident_fields in snapshot["open"]:
            self._index_incident(Incident.from_dict(incident_fields))

    def _count_records_with_id(self, incident: Incident) -> int:
        parts = self._incidents_by_source[incident.window, incident.source]
        return sum(part.flow_count for part in parts if part.id == incident.id)

    def _finalize_incidents(self, parts: list[Incident]) -> list[Incident]:
        """Merge and sort incidents that closed together, and record them in the cases."""
        attacks = list(group_by_attack(parts))
        incidents = sorted(
            map(merge_incidents, attacks),
            key=lambda item: (item.window, item.first_time, item.peak_record_index),
        )
        if self._cases:
            self._cases.close(map(_to_closed_incident, incidents))
            self._cases.close(
                _to_closed_incident(part, first.id) for first, *rest in attacks for part in rest
            )
        return incidents

    def _group_findings(
        self, batch: pa.RecordBatch, findings: Findings, end_times: np.ndarray, boundaries: np.ndarray
    ) -> Iterator[_FindingGroup]:
        """Yield the groups in the order of their first rows."""
        rows = findings.row_indices
        if not len(rows):
            return
        addresses = batch["src_ip"] if "src_ip" in batch.schema.names else pa.nulls(batch.num_rows)
        source_codes, sources = _encode_strings(addresses.take(from_numpy(rows)))
        family_codes, families = _encode_strings(findings.families)
        # Rounded, so that floating-point noise does not select the peak.
        scores = findings.scores.round(SCORE_DECIMALS)
        windows = self._windows.get_window_starts(end_times[rows])
        keys = np.stack(
            [source_codes, family_codes, windows, np.searchsorted(boundaries, rows, side="right")]
        )
        order = np.lexsort((-scores, *keys))
        starts = np.flatnonzero(np.r_[True, np.diff(keys[:, order]).any(axis=0)])
        peaks, sorted_rows = order[starts], rows[order]
        columns = (
            np.minimum.reduceat(sorted_rows, starts),
            windows[peaks],
            np.array(list(map(get_alert_family, families)), object)[family_codes[peaks]],
            np.array(sources, object)[source_codes[peaks]],
            np.diff(starts, append=len(rows)),
            np.minimum.reduceat(get_event_times(batch, "start", "end")[sorted_rows], starts),
            np.maximum.reduceat(end_times[sorted_rows], starts),
            scores[peaks],
            rows[peaks],
        )
        stops = np.r_[starts[1:], len(rows)]
        group_order = np.argsort(columns[0])
        spans = zip(starts[group_order], stops[group_order], strict=True)
        group_rows = (sorted_rows[start:stop] for start, stop in spans)
        yield from map(
            _FindingGroup, *(column[group_order].tolist() for column in columns), group_rows, strict=True
        )

    def _add_group(self, group: _FindingGroup, batch_offset: int) -> Incident:
        key = (group.window, group.family, group.source)
        if key not in self._open_incidents and self._source_counts[key[:2]] >= MAX_SOURCES:
            key = (group.window, group.family, MANY_SOURCES)
        peak_index = batch_offset + group.peak_row
        if not (incident := self._open_incidents.get(key)):
            incident_id = self._create_id(*key, batch_offset + group.first_row)
            times = group.first_time, group.last_time
            incident = Incident(incident_id, self._stream, *key, 0, *times, group.score, peak_index)
            self._index_incident(incident)
        incident.flow_count += group.flow_count
        incident.first_time = min(incident.first_time, group.first_time)
        incident.last_time = max(incident.last_time, group.last_time)
        if (group.score, -peak_index) > (incident.score, -incident.peak_record_index):
            incident.score, incident.peak_record_index = group.score, peak_index
        return incident

    def _create_id(self, window: int, family: str, source: str | None, record_index: int) -> str:
        """Return a new incident's id. A host's anomalies and its first named family share one id."""
        earlier = self._incidents_by_source.get((window, source), []) if is_single_host(source) else []
        if earlier and (family == ANOMALY or [incident.family for incident in earlier] == [ANOMALY]):
            return earlier[0].id
        # The key is not unique if the window may have closed before, or if the records have no times.
        suffix = [record_index] if window <= self._last_closed_window else []
        key = [self._stream, window, family, source, *suffix]
        return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]

    def _index_incident(self, incident: Incident) -> None:
        self._open_incidents[incident.window, incident.family, incident.source] = incident
        self._source_counts[incident.window, incident.family] += 1
        self._incidents_by_source.setdefault((incident.window, incident.source), []).append(incident)

    def _close_due_windows(self, now: int, closes_window: bool, starts_block: bool) -> list[Incident]:
        def is_due(window: int) -> bool:
            return (
                starts_block if window == NO_TIME else closes_window and self._windows.is_closed(window, now)
            )

        if starts_block and len(self._open_incidents) > MAX_OPEN_INCIDENTS:
            return self._close_windows(lambda window: True)
        return self._close_windows(is_due)

    def _close_windows(self, is_due: Callable[[int], bool]) -> list[Incident]:
        due_keys = {(window, family) for window, family in self._source_counts if is_due(window)}
        if not due_keys:
            return []
        for window, family in due_keys:
            del self._source_counts[window, family]
            self._last_closed_window = max(self._last_closed_window, window)
        closed = [self._open_incidents.pop(key) for key in list(self._open_incidents) if key[:2] in due_keys]
        for incident in closed:
            self._incidents_by_source.pop((incident.window, incident.source), None)
        return closed
