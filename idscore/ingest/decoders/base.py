"""The interface of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

from idscore.api.sources import ReaderSettings
from idscore.ingest.sources.base import Segment
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import Records
from idscore.records.snapshots import StatefulComponent


@dataclass(frozen=True)
class DecoderContext:
    """Per-stream settings and state that the decoders share."""

    settings: ReaderSettings
    statistics: ReadStatistics
    column_types: dict[str, str] = field(default_factory=dict)
    """The type that was inferred for each table column, so that all of a stream's files agree."""


class Decoder(StatefulComponent, ABC):
    """Decodes the segments of one stream that are in its format."""

    def __init__(self, context: DecoderContext) -> None:
        self.context = context

    @abstractmethod
    def can_decode(self, segment: Segment) -> bool:
        """Return True if `segment` is in this decoder's format."""

    @abstractmethod
    def decode(self, segment: Segment) -> Iterator[Records]:
        """Yield the segment's records in order. Raise InputError, after them, for damaged input."""

    def finish(self) -> Iterator[Records]:
        """Yield the records that were waiting for more input, at the end of the stream."""
        yield from ()
