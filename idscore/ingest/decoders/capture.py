"""Decodes packet captures into flows, with the flow meter."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from idscore.ingest.decoders.base import Decoder
from idscore.ingest.sources.base import Segment
from idscore.meter.flow_schema import FLOW_SCHEMA
from idscore.meter.pcap_headers import is_capture
from idscore.records.schema import Records, RecordSchema, RecordType, get_feature_names
from idscore.records.snapshots import Arrays

if TYPE_CHECKING:
    from idscore.meter.flow_meter import FlowMeter

_SCHEMA = RecordSchema.from_features(RecordType.FLOW, get_feature_names(FLOW_SCHEMA))


class CaptureDecoder(Decoder):
    """Flows stay open from one capture into the next. The meter is loaded on first use."""

    snapshot_key = "meter"
    _meter: FlowMeter | None = None

    def can_decode(self, segment: Segment) -> bool:
        return is_capture(segment.content_prefix)

    def decode(self, segment: Segment) -> Iterator[Records]:
        for batch in self._get_meter().read(segment.content, segment.name):
            yield Records(_SCHEMA, batch)

    def finish(self) -> Iterator[Records]:
        for batch in self._meter.finish() if self._meter else ():
            yield Records(_SCHEMA, batch)

    def take_snapshot(self) -> Arrays:
        return self._meter.take_snapshot() if self._meter else {}

    def restore(self, snapshot: Arrays) -> None:
        self._get_meter().restore(snapshot)

    def _get_meter(self) -> FlowMeter:
        from idscore.meter.flow_meter import FlowMeter

        self._meter = self._meter or FlowMeter(self.context.settings.flows, self.context.statistics)
        return self._meter
