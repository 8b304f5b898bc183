"""The interface of a detector."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field

from idscore.alerts.findings import Findings
from idscore.detection.bundle import Bundle
from idscore.records.schema import Records
from idscore.records.snapshots import StatefulComponent


@dataclass(frozen=True)
class DetectorContext:
    """Per-stream state that the detectors share."""

    bundle: Bundle
    cluster_counts: Counter[str] = field(default_factory=Counter)
    """The number of scored records for each leaf of the tree."""


class RecordDetector(StatefulComponent, ABC):
    """Receives one stream's records in order. Findings must not depend on batching or the wall clock."""

    def __init__(self, context: DetectorContext) -> None:
        self.context = context

    @property
    @abstractmethod
    def families(self) -> list[str]:
        """The families that its findings may have."""

    @abstractmethod
    def detect(self, records: Records) -> Findings:
        """Return the findings in the next batch. Raise InputError if it lacks a required column."""
