"""Adds the `source_file` column."""

import numpy as np

from idscore.enrichment.base import Enricher
from idscore.records.arrow_conversion import build_dictionary_array
from idscore.records.schema import ColumnRole, Records


class SourceFileEnricher(Enricher):
    """Marks records with `file_name`, which the reader sets at the start of each segment."""

    file_name = ""

    def enrich(self, records: Records) -> Records:
        column = build_dictionary_array(np.zeros(len(records.batch), np.int32), [self.file_name])
        return records.add_columns({"source_file": column}, ColumnRole.IDENTIFIER)
