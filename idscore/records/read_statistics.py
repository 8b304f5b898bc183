"""Accounts for every packet and row that a reader consumes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass
class ReadStatistics:
    """Counts of the input that was read, and of the input that was skipped."""

    file_count: int = 0
    packet_count: int = 0
    record_count: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """Packets and lines that are in no record, by reason, worded as 'packets without an IP header'."""
    excluded_columns: set[str] = field(default_factory=set)
    """Columns excluded from models, because they identify a record or leak its label."""
    warnings: list[str] = field(default_factory=list)
    is_shuffled: bool = False
    """True if a table's rows were not in time order, which invalidates its host windows."""

    def to_dict(self) -> dict[str, Any]:
        """Return the counts under their keys in a dataset's manifest."""
        return {
            "files": self.file_count,
            "packets": self.packet_count,
            "records": self.record_count,
            "skipped": self.skipped,
            "withheld": sorted(self.excluded_columns),
            "warnings": self.warnings,
            "shuffled": self.is_shuffled,
        }

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> Self:
        """Invert `to_dict`."""
        counts = (
            stored_fields["files"],
            stored_fields["packets"],
            stored_fields["records"],
            Counter(stored_fields["skipped"]),
        )
        return cls(
            *counts, set(stored_fields["withheld"]), stored_fields["warnings"], stored_fields["shuffled"]
        )

    def merge(self, other: ReadStatistics) -> None:
        """Add the counts, columns and warnings of `other` to this object."""
        self.file_count += other.file_count
        self.packet_count += other.packet_count
        self.record_count += other.record_count
        self.skipped.update(other.skipped)
        self.is_shuffled |= other.is_shuffled
        self.excluded_columns |= other.excluded_columns
        self.warn_once(*other.warnings)

    def warn_once(self, *warnings: str) -> None:
        """Append the warnings that have not been recorded yet."""
        self.warnings += [warning for warning in warnings if warning not in self.warnings]
