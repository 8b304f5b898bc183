"""The interface of an enricher."""

from abc import ABC, abstractmethod

from idscore.records.schema import Records
from idscore.records.snapshots import StatefulComponent


class Enricher(StatefulComponent, ABC):
    """Adds columns to one stream's records, which it receives in order."""

    @abstractmethod
    def enrich(self, records: Records) -> Records:
        """Return the same rows with further columns."""

    def finish(self) -> None:
        """Report anything that is available only at the end of the stream."""
