"""Reads a segment as blocks of lines, once, for the decoders that recognise a format by its first lines."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from idscore.ingest.decoders.base import DecoderContext
from idscore.ingest.sources.base import Segment

if TYPE_CHECKING:
    from idscore.ingest.tables.sensor_logs import FlowTableSelector


def create_table_selector(segment: Segment, context: DecoderContext) -> FlowTableSelector:
    from idscore.ingest.tables.sensor_logs import FlowTableSelector

    return FlowTableSelector(
        segment.name, context.settings.layouts, context.statistics, segment.is_sensor_file
    )


def get_line_blocks(segment: Segment, context: DecoderContext) -> tuple[bytes, Iterator[bytes]]:
    """Return the first block of lines and the remaining blocks. A columnar segment has an empty block."""
    from idscore.ingest.tables.table_reader import is_parquet

    if segment.table is not None or is_parquet(segment.content_prefix):
        return b"", iter(())
    if segment.line_blocks is None:
        segment.line_blocks = create_table_selector(segment, context).read_blocks(
            segment.content_prefix, segment.content
        )
    return segment.line_blocks
