"""The decoders, in the order in which they are offered a segment."""

from idscore.ingest.decoders.base import Decoder
from idscore.ingest.decoders.capture import CaptureDecoder
from idscore.ingest.decoders.host_data import TextLogDecoder, TraceDecoder
from idscore.ingest.decoders.table import TableDecoder

DECODER_CLASSES: list[type[Decoder]] = [CaptureDecoder, TraceDecoder, TextLogDecoder, TableDecoder]
