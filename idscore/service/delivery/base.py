"""The interface of a sink."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from idscore.alerts.formats.registry import load_formatter
from idscore.alerts.incident import Incident, to_datetime
from idscore.errors import IdscoreError


class RejectedError(IdscoreError):
    """The sink rejected the content of at least one of these alerts."""


class Alert(NamedTuple):
    """An incident, and its line in one sink's format."""

    incident: Incident
    line: bytes


def join_lines(alerts: Iterable[Alert]) -> bytes:
    return b"".join(alert.line for alert in alerts)


def get_alert_file_name(alerts: Sequence[Alert]) -> str:
    """Return a name that depends only on the content, so that a repeated delivery overwrites its file."""
    timestamp = to_datetime(alerts[0].incident.first_time).isoformat(timespec="seconds")
    digest = hashlib.sha256(join_lines(alerts)).hexdigest()[:16]
    return f"{timestamp.replace('-', '').replace(':', '')}Z-{digest}.jsonl"


class Sink(ABC):
    """A destination for alerts in the format `format_name`.

    `name` appears in logs and metrics, so it must omit secrets. `key` identifies the sink's cursor, and does
    not depend on the sink's position in the spec.
    """

    max_batch_bytes = sys.maxsize

    def __init__(self, name: str, key: str, format_name: str = "eve") -> None:
        self.name, self.key = name, key
        self.format_incident = load_formatter(format_name)

    @abstractmethod
    def deliver(self, alerts: Sequence[Alert]) -> None:
        """Send a batch. Raise RejectedError for invalid content, or another IdscoreError for a retry."""
