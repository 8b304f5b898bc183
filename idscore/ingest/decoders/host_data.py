"""Decodes system-call traces and text logs. A file that fits one of the user's layouts is left as a table."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from idscore.ingest.decoders.base import Decoder, DecoderContext
from idscore.ingest.decoders.text import create_table_selector, get_line_blocks
from idscore.ingest.sources.base import Segment
from idscore.records.schema import Records, RecordSchema, RecordType, get_feature_names


def _has_user_layout(first_block: bytes, context: DecoderContext) -> bool:
    from idscore.ingest.tables.dialect import has_matching_layout

    return has_matching_layout(first_block, context.settings.layouts)


def _build_records(record_type: RecordType, batch: pa.RecordBatch) -> Records:
    return Records(RecordSchema.from_features(record_type, get_feature_names(batch.schema)), batch)


class TraceDecoder(Decoder):
    """Yields one record for a file of system-call numbers."""

    def can_decode(self, segment: Segment) -> bool:
        from idscore.ingest.host.syscall_traces import is_trace

        first_block, _ = get_line_blocks(segment, self.context)
        return is_trace(first_block) and not _has_user_layout(first_block, self.context)

    def decode(self, segment: Segment) -> Iterator[Records]:
        from idscore.ingest.host.syscall_traces import read_trace

        yield _build_records(
            RecordType.TRACE, read_trace(*get_line_blocks(segment, self.context), segment.name)
        )


class TextLogDecoder(Decoder):
    """Yields a record for each line of a syslog or web-server log."""

    def can_decode(self, segment: Segment) -> bool:
        from idscore.ingest.host.text_logs import is_text_log

        first_block, _ = get_line_blocks(segment, self.context)
        if not is_text_log(first_block) or _has_user_layout(first_block, self.context):
            return False
        return not create_table_selector(segment, self.context).is_sensor_text_log()

    def decode(self, segment: Segment) -> Iterator[Records]:
        from idscore.ingest.host.text_logs import read_text_log

        first_block, other_blocks = get_line_blocks(segment, self.context)
        for batch in read_text_log(chain([first_block], other_blocks), segment.name, self.context.statistics):
            yield _build_records(RecordType.LOG_LINE, batch)
