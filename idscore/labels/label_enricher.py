"""Adds the `label` column: from labelsFrom, else from the source's label, else from the records."""

from typing import TYPE_CHECKING

import pyarrow as pa

from idscore.api.sources import ReaderSettings, SourceSpec
from idscore.enrichment.base import Enricher
from idscore.ingest.sources.listing import resolve_label_files
from idscore.records.arrow_conversion import from_column_dict, to_column_dict, to_string_array
from idscore.records.labels import normalize_label
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import LABEL, Records
from idscore.storage.router import Storage

if TYPE_CHECKING:
    from idscore.labels.rule_matcher import LabelRuleMatcher


class LabelEnricher(Enricher):
    """Sets `label` as the last column. With no `source`, it only supplies nulls where records lack it."""

    def __init__(
        self,
        storage: Storage,
        source: SourceSpec | None,
        settings: ReaderSettings,
        statistics: ReadStatistics,
    ) -> None:
        self._source, self._statistics = source, statistics
        self._matcher: LabelRuleMatcher | None = None
        if source and source.labels_from:
            from idscore.labels import rule_matcher, rule_reader

            entries = resolve_label_files(storage, source)
            rules = rule_reader.read_label_rules(storage, entries, source, settings, statistics)
            self._matcher = rule_matcher.LabelRuleMatcher(rules)

    def enrich(self, records: Records) -> Records:
        row_count, columns = len(records.batch), to_column_dict(records.batch)
        labels = columns.pop(LABEL, pa.nulls(row_count, pa.string()))
        if self._source and self._source.label:
            labels = pa.repeat(to_string_array([normalize_label(self._source.label)])[0], row_count)
        columns[LABEL] = self._matcher.relabel(columns, labels) if self._matcher else labels
        return Records(records.schema, from_column_dict(columns))

    def finish(self) -> None:
        """Warn of rules that matched no record, and raise InputError if none matched."""
        if self._matcher and self._source:
            self._matcher.report_unmatched_rules(self._source, self._statistics)
