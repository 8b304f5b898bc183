"""Detection on one stream, from chunks to incidents. The commands, the Python API and the service run it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from idscore.alerts.event_time_windows import SECOND, EventTimeWindows
from idscore.alerts.findings import Findings, merge_findings
from idscore.alerts.incident import Incident, select_identifying_columns
from idscore.alerts.incident_aggregator import IncidentAggregator
from idscore.alerts.suppression import Suppressor, find_unknown_families
from idscore.api.serving import ServingSettings
from idscore.api.sources import ReaderSettings
from idscore.detection.bundle import Bundle
from idscore.detection.detectors.base import DetectorContext
from idscore.detection.detectors.registry import DETECTOR_CLASSES
from idscore.errors import InputError
from idscore.feedback.case_store import CaseWriter
from idscore.ingest.files.decompression import ProgressCallback
from idscore.ingest.sources.base import Chunk
from idscore.ingest.sources.listing import STDIN
from idscore.reader.record_reader import RecordReader
from idscore.records.arrow_conversion import from_numpy
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import SOURCE_LINE, Records
from idscore.records.snapshots import (
    collect_snapshots,
    deserialize_arrays,
    restore_snapshots,
    serialize_arrays,
)
from idscore.storage.router import Storage

_EXTRA_GRACE_SECONDS = 60
"""Added to the idle timeout, which is the longest that the meter delays an inactive flow."""


class IncompatibleRecordsError(InputError):
    """The records are valid, but this model cannot score them."""


class StreamDetector:
    """Runs the reader, the detectors, suppression and aggregation for the stream called `name`.

    `read` and `finish` yield the incidents that closed, a list for each batch of records. If `cases_url`
    is set, alerting records are stored there for analysts' verdicts.
    """

    def __init__(
        self,
        bundle: Bundle,
        storage: Storage,
        name: str,
        serving: ServingSettings,
        reader_settings: ReaderSettings,
        cases_url: str | None = None,
    ) -> None:
        context = DetectorContext(bundle)
        self._detectors = [detector_class(context) for detector_class in DETECTOR_CLASSES]
        families = [family for detector in self._detectors for family in detector.families]
        self.statistics = ReadStatistics(warnings=find_unknown_families(serving.suppress, families))
        self.cluster_counts = context.cluster_counts
        self.suppressed_counts: Counter[str] = Counter()
        """The findings that were suppressed, by rule name."""
        self._suppressor = Suppressor(serving.suppress, self.suppressed_counts)
        self._model_version, self._show_payloads = bundle.version, serving.show_payloads
        self._create_reader = partial(RecordReader, storage, reader_settings, self.statistics)
        self._reader = self._create_reader()
        grace_seconds = reader_settings.flows.idle_timeout + _EXTRA_GRACE_SECONDS
        windows = EventTimeWindows(serving.incident_window * SECOND, grace_seconds * SECOND)
        self._cases = CaseWriter(storage, cases_url) if cases_url else None
        self._aggregator = IncidentAggregator(name, windows, self._cases)
        self._suppressed_aggregator = IncidentAggregator(f"{name} suppressed", windows, self._cases)
        """Writes cases and no alerts, so that retraining does not learn a suppressed scanner as normal."""
        self._chunk_name = name

    def read(self, chunk: Chunk, on_bytes: ProgressCallback | None = None) -> Iterator[list[Incident]]:
        """Process the next chunk. After an InputError its earlier records count, and another may follow."""
        self._chunk_name = chunk.name
        return self._flush_cases_after(self._detect_incidents(self._reader.read([chunk], on_bytes)))

    def finish(self) -> Iterator[list[Incident]]:
        """End every flow and incident. More chunks may follow."""
        return self._flush_cases_after(self._finish_stream())

    def take_snapshot(self) -> bytes:
        """Return the open flows, detector state and open incidents. Any model can continue from them."""
        header = [
            self._chunk_name,
            self._aggregator.take_snapshot(),
            self._suppressed_aggregator.take_snapshot(),
        ]
        arrays = self._reader.take_snapshot() | collect_snapshots(self._detectors)
        return json.dumps(header).encode() + b"\n" + serialize_arrays(arrays)

    def restore(self, snapshot: bytes) -> None:
        """Load a result of `take_snapshot` into a new instance."""
        header, _, data = snapshot.partition(b"\n")
        self._chunk_name, incidents, suppressed_incidents = json.loads(header)
        self._aggregator.restore(incidents)
        self._suppressed_aggregator.restore(suppressed_incidents)
        arrays = deserialize_arrays(data)
        self._reader.restore(arrays)
        restore_snapshots(self._detectors, arrays)

    def _finish_stream(self) -> Iterator[list[Incident]]:
        reader, self._reader = self._reader, self._create_reader()
        try:
            yield from self._detect_incidents(reader.finish())
        except IncompatibleRecordsError:
            yield self._close_all_incidents()
            raise
        yield self._close_all_incidents()

    def _close_all_incidents(self) -> list[Incident]:
        self._suppressed_aggregator.flush()
        return self._aggregator.flush()

    def _flush_cases_after(self, incident_batches: Iterator[list[Incident]]) -> Iterator[list[Incident]]:
        if not self._cases:
            yield from incident_batches
            return
        try:
            for incidents in incident_batches:
                yield incidents
                if incidents and self._chunk_name == STDIN:  # A pipe may never end.
                    self._cases.flush()
        except InputError:
            self._cases.flush()
            raise
        self._cases.flush()

    def _detect_incidents(self, stream: Iterable[Records]) -> Iterator[list[Incident]]:
        for records in stream:
            try:
                findings = merge_findings([detector.detect(records) for detector in self._detectors])
            except InputError as error:
                cause = str(error).removeprefix(f"{self._chunk_name}: ")
                raise IncompatibleRecordsError(f"{self._chunk_name}: {cause}") from error
            batch = records.drop_metadata()
            is_suppressed = self._suppressor.match_findings(batch, findings)
            if self._cases:
                suppressed = findings.filter(is_suppressed)
                self._suppressed_aggregator.add_batch(batch, suppressed, lambda rows: [{} for _ in rows])
            describe_peaks = partial(self._describe_peaks, batch, findings)
            yield self._aggregator.add_batch(batch, findings.filter(~is_suppressed), describe_peaks)

    def _describe_peaks(
        self, batch: pa.RecordBatch, findings: Findings, rows: np.ndarray
    ) -> list[dict[str, Any]]:
        peaks = batch.take(from_numpy(rows))
        locations = peaks.select(
            [name for name in (SOURCE_LINE, "source_file") if name in peaks.schema.names]
        )
        parts = select_identifying_columns(peaks).to_pylist(), locations.to_pylist(), findings.explain(rows)
        return [
            {
                **record,
                **location,
                "model": self._model_version,
                "cluster": explanation.cluster,
                "evidence": [item.describe(self._show_payloads) for item in explanation.evidence],
            }
            for record, location, explanation in zip(*parts, strict=True)
        ]
