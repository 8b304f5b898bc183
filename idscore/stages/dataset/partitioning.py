"""The second step of a dataset build: apply feedback to chunks, hash their rows, and spill them by key."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from idscore.artifacts.repository import BuildAttempt
from idscore.engines.shuffle import SCRATCH_DIRECTORY, SpillFile, write_spill_file
from idscore.features import splitting
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN, compute_row_keys, deduplicate_rows
from idscore.features.labelled_examples import count_labels
from idscore.feedback.relabelling import UNCLEARED_SKIP_REASON, FeedbackRelabeller
from idscore.feedback.rules import DatasetFeedback
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN, LABEL
from idscore.records.storage_schema import ColumnTypes, get_model_columns
from idscore.stages.dataset.chunks import RecordChunk


@dataclass
class PartitionResult:
    """The spill files and statistics of one partitioning task."""

    statistics: ReadStatistics = field(default_factory=ReadStatistics)
    spills: list[SpillFile] = field(default_factory=list)
    sketch: splitting.Sketch = field(default_factory=dict)
    label_counts: Counter[str] = field(default_factory=Counter)
    schemas: list[ColumnTypes] = field(default_factory=list)
    """The distinct column sets of the chunks that had labelled rows."""
    relabelled_count: int = 0
    change_digest: str = ""
    """Hash of the changes that feedback made to the records. Empty if there were none."""

    def spill_rows(
        self, attempt: BuildAttempt, name_prefix: str, source_index: int, rows: pa.RecordBatch, seed: int
    ) -> None:
        """Hash `rows` with `seed`, deduplicate them, write them to a spill file, and update the counts."""
        columns = dict(zip(rows.schema.names, rows.schema.types, strict=True))
        self.label_counts.update(count_labels(rows))
        keys = pa.array(compute_row_keys(rows, get_model_columns(columns), seed))
        counts = pa.array(np.ones(len(rows), np.int64))
        rows = deduplicate_rows(
            pa.table(rows.append_column(KEY_COLUMN, keys).append_column(COUNT_COLUMN, counts))
        )
        rows = rows.append_column(
            splitting.SOURCE_COLUMN, pa.array(np.full(len(rows), source_index, np.int16))
        )
        self.sketch = splitting.merge_sketches([self.sketch, splitting.build_sketch(rows)])
        url = attempt.get_file_url(f"{SCRATCH_DIRECTORY}/{name_prefix}-{len(self.spills)}.arrow")
        self.spills.append(write_spill_file(attempt.storage, url, rows, rows[KEY_COLUMN].to_numpy()))


def _select_labelled_rows(
    batches: Iterable[pa.RecordBatch],
    statistics: ReadStatistics,
    relabeller: FeedbackRelabeller | None,
    is_assumed_benign: bool,
) -> Iterator[pa.RecordBatch]:
    """Yield the rows that have a label after feedback, and count the others in `statistics`."""
    for batch in batches:
        if is_assumed_benign:
            label_index = batch.schema.get_field_index(LABEL)
            batch = batch.set_column(label_index, LABEL, batch[LABEL].fill_null(BENIGN))
        batch = relabeller.apply(batch) if relabeller else batch
        if batch[LABEL].null_count:
            statistics.skipped["records without a label"] += batch[LABEL].null_count
            batch = batch.filter(batch[LABEL].is_valid())
        if len(batch):
            yield batch


def partition_chunks(
    attempt: BuildAttempt,
    seed: int,
    feedback: DatasetFeedback | None,
    is_assumed_benign: bool,
    columns: ColumnTypes,
    task: tuple[int, list[RecordChunk]],
) -> PartitionResult:
    """Spill `columns` of the labelled rows of `task`, which is (task index, chunks).

    With `is_assumed_benign`, unlabelled records are labelled benign. Feedback is also applied to a chunk that
    lacks any of `columns`, but that chunk is not spilled.
    """
    task_index, chunks = task
    statistics = ReadStatistics()
    result = PartitionResult(statistics)
    relabeller = FeedbackRelabeller(attempt.storage, feedback, statistics) if feedback else None
    for chunk in chunks:
        batches = list(
            _select_labelled_rows(chunk.read(attempt.storage), statistics, relabeller, is_assumed_benign)
        )
        if not batches:
            continue
        if chunk.columns not in result.schemas:
            result.schemas.append(chunk.columns)
        if columns and columns.items() <= chunk.columns.items():
            rows = to_single_batch(pa.Table.from_batches(batches).select(list(columns)))
            del batches
            result.spill_rows(attempt, str(task_index), chunk.source_index, rows, seed)
    if relabeller and (relabeller.relabelled_count or UNCLEARED_SKIP_REASON in statistics.skipped):
        result.relabelled_count, result.change_digest = relabeller.relabelled_count, relabeller.change_digest
    return result
