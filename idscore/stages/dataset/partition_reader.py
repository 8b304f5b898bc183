"""Readers of a dataset's rows. Rows are stored in random order, so any prefix is a uniform sample."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from idscore.artifacts.repository import Artifact
from idscore.features.deduplication import MIN_WEIGHT_COLUMN
from idscore.features.labelled_examples import get_attack_mask, get_min_weights
from idscore.features.splitting import CLEARED, FREQUENT, TRAIN
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.schema import LABEL


def read_split(dataset: Artifact, split: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Lazily read `columns` (default: all) of `split`, as one table for each file."""
    return (dataset.read_table(name, columns) for name in dataset.list_files(f"{split}/"))


def read_training_sample(dataset: Artifact, max_rows: int, columns: Sequence[str] | None = None) -> pa.Table:
    """Return `columns` (default: all) of a random sample of at most `max_rows` training rows."""
    tables: list[pa.Table] = []
    for table in read_split(dataset, TRAIN, columns):
        tables.append(table)
        if sum(map(len, tables)) >= max_rows:
            break
    return pa.concat_tables(tables)[:max_rows]


def read_benign_sample(dataset: Artifact, split: str, max_rows: int) -> Iterator[pa.Table]:
    """Yield the cleared rows, the frequent rows, and at most `max_rows` other benign rows of `split`."""
    yield from read_split(dataset, CLEARED)
    for table in read_split(dataset, FREQUENT):
        yield table.filter(get_min_weights(to_single_batch(table)) == 0)
    remaining_count = max_rows
    for table in read_split(dataset, split):
        metadata_columns = [name for name in (LABEL, MIN_WEIGHT_COLUMN) if name in table.column_names]
        metadata = to_single_batch(table.select(metadata_columns))
        benign_rows = table.filter(~get_attack_mask(metadata) & (get_min_weights(metadata) == 0))
        yield benign_rows[:remaining_count]
        remaining_count -= len(benign_rows)
        if remaining_count <= 0:
            break
