"""Decodes flow tables: text, Parquet and tables in memory."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from idscore.ingest.decoders.base import Decoder, DecoderContext
from idscore.ingest.decoders.text import create_table_selector, get_line_blocks
from idscore.ingest.sources.base import Segment
from idscore.ingest.time_order_check import TimeOrderCheck
from idscore.records.schema import Records, RecordSchema, RecordType, get_feature_names

if TYPE_CHECKING:
    from idscore.ingest.tables.raw_table import RawTable

NO_FLOWS_WARNING = (
    "The input contains no flows. Zeek writes them to its conn log, and Suricata as EVE flow events."
)


class TableDecoder(Decoder):
    """Accepts any segment, and raises InputError for an unrecognized format. It must be tried last."""

    def __init__(self, context: DecoderContext) -> None:
        super().__init__(context)
        self._has_text_input = False
        self._row_counts_by_shuffled: Counter[bool] = Counter()

    def can_decode(self, segment: Segment) -> bool:
        return True

    def decode(self, segment: Segment) -> Iterator[Records]:
        from idscore.ingest.tables.table_reader import read_table

        context = self.context
        for table in self._open_tables(segment):
            order_check = TimeOrderCheck()
            for batch in read_table(
                table, context.settings.categories, context.statistics, context.column_types
            ):
                order_check.add_batch(batch)
                # Column inference has already removed each column that must not be a feature.
                yield Records(
                    RecordSchema.from_features(RecordType.FLOW, get_feature_names(batch.schema)), batch
                )
            self._row_counts_by_shuffled[order_check.is_shuffled] += order_check.row_count

    def finish(self) -> Iterator[Records]:
        statistics, row_counts = self.context.statistics, self._row_counts_by_shuffled
        statistics.is_shuffled |= row_counts[True] > row_counts[False]
        if self._has_text_input and not (statistics.record_count or statistics.warnings):
            statistics.warn_once(NO_FLOWS_WARNING)
        yield from ()

    def _open_tables(self, segment: Segment) -> Iterator[RawTable]:
        from idscore.ingest.tables.layouts import load_catalogue
        from idscore.ingest.tables.table_reader import is_parquet, open_table

        layouts = [*self.context.settings.layouts, *load_catalogue().layouts]
        if segment.table is not None:
            from idscore.ingest.tables.parquet import open_arrow

            yield open_arrow(segment.table, segment.name, layouts)
        elif is_parquet(segment.content_prefix):
            yield open_table(
                segment.content_prefix, segment.content, segment.name, layouts, self.context.statistics
            )
        else:
            first_block, other_blocks = get_line_blocks(segment, self.context)
            if first_block:
                self._has_text_input = True
                yield from create_table_selector(segment, self.context).open_tables(first_block, other_blocks)
