"""Records with explicit families and scores. They replace a reader and a detector."""

from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from idscore.alerts.event_time_windows import SECOND, EventTimeWindows
from idscore.alerts.findings import Findings
from idscore.alerts.incident_aggregator import IncidentAggregator
from idscore.records.schema import TIMESTAMP_TYPE

WINDOWS = EventTimeWindows(300 * SECOND, 180 * SECOND)
START_SECONDS = 1_736_154_000


def build_records(rows):
    """Each row is (seconds after START_SECONDS or None, source, family, score). Positive scores alert."""
    offsets, sources, families, scores = zip(*rows, strict=True)
    microseconds = [None if offset is None else (START_SECONDS + offset) * SECOND for offset in offsets]
    times = pa.array(microseconds, TIMESTAMP_TYPE)
    return pa.record_batch(
        {
            "start": times,
            "end": times,
            "src_ip": pa.array(sources, pa.string()),
            "family": families,
            "score": pa.array(scores, pa.float64()),
            "index": np.arange(len(rows)),
        }
    )


def _describe_peaks(batch, rows):
    """Describe the peak records, with the first letter of each family as a stub cluster name."""
    peaks = batch.select(["index", "src_ip", "family"]).take(rows).to_pylist()
    return [{**peak, "cluster": peak["family"][0], "evidence": []} for peak in peaks]


def add_batch(aggregator, batch):
    scores = batch["score"].to_numpy()
    rows = np.flatnonzero(scores > 0)
    findings = Findings(rows, batch["family"].take(rows), scores[rows], explain=None)
    return aggregator.add_batch(batch, findings, partial(_describe_peaks, batch))


def aggregate_incidents(
    batch, split_indices=(), restart=lambda aggregator: aggregator, stream="sensor", cases=None
):
    """Return the incidents of `batch`, which is split at `split_indices` with a call to `restart` at each."""
    aggregator, incidents = IncidentAggregator(stream, WINDOWS, cases), []
    boundaries = sorted(min(index, len(batch)) for index in split_indices)
    for start, stop in pairwise([0, *boundaries, len(batch)]):
        incidents += add_batch(aggregator, batch[start:stop])
        aggregator = restart(aggregator)
    return incidents + aggregator.flush()
