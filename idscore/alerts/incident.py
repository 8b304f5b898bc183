"""An incident, independent of any alert format."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from idscore.alerts.event_time_windows import NO_TIME
from idscore.enrichment.community_id import add_community_ids
from idscore.feedback.case_store import ANOMALY
from idscore.records.schema import BENIGN

SCORE_DECIMALS = 3
EPOCH = datetime(1970, 1, 1)

_IDENTIFYING_COLUMNS = (
    *("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "community_id"),
    *("src_packets", "dst_packets", "src_bytes", "dst_bytes"),
)
_MIN_TIME, _MAX_TIME = (
    (limit - EPOCH) // timedelta(microseconds=1) for limit in (datetime.min, datetime.max)
)
_STORED_KEYS = {
    "id": "id",
    "stream": "stream",
    "window": "window",
    "family": "family",
    "source": "source",
    "flow_count": "flows",
    "first_time": "first",
    "last_time": "last",
    "score": "score",
    "peak_record_index": "peak_position",
    "peak": "peak",
    "family_counts": "families",
}


@dataclass
class Incident:
    """One source's findings in one window. Times are Unix microseconds, or NO_TIME."""

    id: str
    stream: str
    window: int
    """The start of its window of event time."""
    family: str
    source: str | None
    flow_count: int
    first_time: int
    last_time: int
    score: float
    peak_record_index: int
    """The index in the stream, from 0, of the earliest record with the highest score."""
    peak: dict[str, Any] = field(default_factory=dict)
    """That record's identifying columns, location, `model`, `cluster` and `evidence`, as JSON values."""
    family_counts: dict[str, int] = field(default_factory=dict)
    """The record count of each family. It is empty if all records have one family."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in checkpoints and in the outbox."""
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()}

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> Incident:
        """Invert `to_dict`."""
        return cls(**{name: stored_fields[key] for name, key in _STORED_KEYS.items()})


def get_alert_family(predicted_class: str) -> str:
    """Return the family of an alerting record. One that is predicted to be benign is an anomaly."""
    return ANOMALY if predicted_class == BENIGN else predicted_class


def select_identifying_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return the columns that an alert may repeat, with a Community ID where one can be computed."""
    return add_community_ids(
        batch.select([name for name in _IDENTIFYING_COLUMNS if name in batch.schema.names])
    )


def to_datetime(microseconds: int) -> datetime:
    """Return an incident's time as naive UTC. NO_TIME is the epoch, and a year past 9999 is clamped."""
    clamped = 0 if microseconds == NO_TIME else min(max(microseconds, _MIN_TIME), _MAX_TIME)
    return EPOCH + timedelta(microseconds=clamped)
