"""Application of feedback to a dataset's rows.

Verdicts relabel rows, uncleared incidents exclude benign rows, and cases with a verdict add their records.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.enrichment.host_windows import HOST_COLUMNS
from idscore.features.deduplication import KEY_COLUMN, compute_row_keys
from idscore.feedback.case_store import INCIDENT_COLUMN
from idscore.feedback.rules import UNCLEARED, DatasetFeedback, read_labelled_records
from idscore.labels.rule_matcher import LabelRuleMatcher
from idscore.labels.rule_reader import LabelRules
from idscore.records.arrow_conversion import from_numpy, to_boolean_mask, to_column_dict, to_single_batch
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN, IDENTIFIERS, LABEL
from idscore.records.storage_schema import (
    ColumnTypes,
    cast_to_storage_types,
    get_model_columns,
    get_storage_types,
)
from idscore.storage.router import Storage

UNCLEARED_SKIP_REASON = "benign records of incidents that nobody has cleared"
MISSING_COLUMNS_SKIP_REASON = "records of verdicts that lack the dataset's columns"
INCIDENT_WEIGHT = 64
"""Minimum total training weight of the rows of one verdict, where an ordinary row has weight 1."""


def _get_stateless_columns(records: pa.RecordBatch) -> ColumnTypes:
    """Return the model columns whose values do not depend on earlier records."""
    columns = get_storage_types(records.schema)
    excluded_names = (INCIDENT_COLUMN, *HOST_COLUMNS)
    return {name: columns[name] for name in get_model_columns(columns) if name not in excluded_names}


def _hash_rows(records: pa.RecordBatch, columns: ColumnTypes) -> np.ndarray:
    return compute_row_keys(cast_to_storage_types(records, columns), list(columns), 0)


def _has_label(labels: pa.Array, label: str) -> np.ndarray:
    return to_boolean_mask(pc.equal(labels, label))


class FeedbackRelabeller:
    """Applies `feedback` to consecutive batches of records, and counts excluded rows in `statistics`."""

    def __init__(self, storage: Storage, feedback: DatasetFeedback, statistics: ReadStatistics) -> None:
        self._storage, self._feedback, self._statistics = storage, feedback, statistics
        self._matcher = LabelRuleMatcher(LabelRules(feedback.rules, [])) if len(feedback.rules) else None
        self._lookup_cache: dict[pa.Schema, list[tuple[ColumnTypes, pa.Table]]] = {}
        self._row_offset, self._change_hash = 0, hashlib.sha256()
        self.relabelled_count = 0

    @property
    def change_digest(self) -> str:
        """Hex digest of the changed rows' indices and labels, which is the feedback's entire effect."""
        return self._change_hash.hexdigest()

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `batch` with the verdicts' labels, and without the benign rows of uncleared incidents."""
        old_labels, feedback_labels = batch[LABEL].cast(pa.string()), self._match_labels(batch)
        is_uncleared = _has_label(feedback_labels, UNCLEARED)
        new_labels = pc.if_else(
            from_numpy(is_uncleared), old_labels, pc.coalesce(feedback_labels, old_labels)
        )
        is_excluded = is_uncleared & _has_label(old_labels, BENIGN)
        is_unchanged = to_boolean_mask(pc.equal(old_labels, new_labels))
        is_relabelled = to_boolean_mask(new_labels.is_valid()) & ~is_unchanged
        changed_indices = np.flatnonzero(is_excluded | is_relabelled)
        changed_labels = feedback_labels.take(changed_indices).to_pylist()
        for row_index, label in zip(changed_indices + self._row_offset, changed_labels, strict=True):
            self._change_hash.update(f"{row_index} {label}\n".encode())
        self._row_offset += len(batch)
        self.relabelled_count += int(is_relabelled.sum())
        self._statistics.skipped += Counter({UNCLEARED_SKIP_REASON: int(is_excluded.sum())})
        batch = batch.set_column(batch.schema.get_field_index(LABEL), LABEL, new_labels)
        return batch.filter(from_numpy(~is_excluded)) if is_excluded.any() else batch

    def _match_labels(self, batch: pa.RecordBatch) -> pa.Array:
        """Return each row's feedback label, or null, from matches by value and then from the rules."""
        labels = pa.nulls(len(batch), pa.string())
        for columns, lookup_table in self._load_lookup_tables(batch):
            indices = pc.index_in(from_numpy(_hash_rows(batch, columns)), lookup_table[KEY_COLUMN])
            labels = pc.coalesce(labels, lookup_table[LABEL].combine_chunks().take(indices))
        return self._matcher.relabel(to_column_dict(batch), labels) if self._matcher else labels

    def _load_lookup_tables(self, batch: pa.RecordBatch) -> list[tuple[ColumnTypes, pa.Table]]:
        """Return (hashed columns, table of keys and labels) for the records that are matched by value.

        Only records whose columns are a subset or a superset of the columns of `batch` are included.
        """
        if batch.schema not in self._lookup_cache:
            batch_columns = _get_stateless_columns(batch).items()
            tables_by_schema: dict[pa.Schema, list[pa.Table]] = {}
            for records in read_labelled_records(self._storage, self._feedback.value_matched_labels):
                case_columns = _get_stateless_columns(records).items()
                common_columns = dict(batch_columns if batch_columns <= case_columns else case_columns)
                if common_columns and common_columns.items() <= batch_columns:
                    lookup_columns = {
                        KEY_COLUMN: _hash_rows(records, common_columns),
                        LABEL: records[LABEL],
                        # The sort key: a verdict takes precedence over UNCLEARED.
                        "is_uncleared": _has_label(records[LABEL], UNCLEARED),
                    }
                    tables_by_schema.setdefault(pa.schema(common_columns), []).append(
                        pa.table(lookup_columns)
                    )
            self._lookup_cache[batch.schema] = [
                (get_storage_types(schema), pa.concat_tables(tables).sort_by("is_uncleared"))
                for schema, tables in tables_by_schema.items()
            ]
        return self._lookup_cache[batch.schema]


def _hash_labelled_rows(rows: pa.RecordBatch) -> np.ndarray:
    return rows[KEY_COLUMN].to_numpy() ^ compute_row_keys(rows, [LABEL], 0)


@dataclass(frozen=True)
class VerdictWeights:
    """The minimum sample weights of rows from verdicts, for lookup after the shuffle."""

    keys: np.ndarray
    """Sorted uint64 hashes of the rows' values and labels."""
    weights: np.ndarray

    def get_min_weights(self, rows: pa.RecordBatch) -> np.ndarray:
        """Return the minimum sample weight of each of `rows`: 0 for a row that is not from a verdict."""
        keys = _hash_labelled_rows(rows)
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.weights[indices] * (self.keys[indices] == keys)


def read_verdict_records(
    storage: Storage, feedback: DatasetFeedback, columns: ColumnTypes, seed: int, statistics: ReadStatistics
) -> tuple[pa.RecordBatch, VerdictWeights] | None:
    """Return the distinct stored records of incidents with a verdict, cast to `columns`, and their weights.

    Records that lack a feature of `columns` are counted as skipped in `statistics`. Return None if no record
    remains. `seed` is the seed of the dataset's row keys.
    """
    batches = []
    for records in read_labelled_records(storage, feedback.verdict_labels):
        for name in columns.keys() & IDENTIFIERS.keys() - set(records.schema.names):
            records = records.append_column(name, pa.nulls(len(records), columns[name]))
        if columns.items() <= get_storage_types(records.schema).items():
            batches.append(cast_to_storage_types(records, columns | {INCIDENT_COLUMN: pa.string()}))
        else:
            statistics.record_count += len(records)
            statistics.skipped[MISSING_COLUMNS_SKIP_REASON] += len(records)
    if MISSING_COLUMNS_SKIP_REASON in statistics.skipped:
        skipped_count = statistics.skipped[MISSING_COLUMNS_SKIP_REASON]
        # This warning is hashed into the dataset's artifact id.
        statistics.warnings.append(
            f"Some verdicts teach nothing: there are {skipped_count:,} {MISSING_COLUMNS_SKIP_REASON}."
        )
    if not batches:
        return None
    rows = to_single_batch(pa.Table.from_batches(batches))
    row_keys = from_numpy(compute_row_keys(rows, get_model_columns(columns), seed))
    labelled_keys = _hash_labelled_rows(rows.append_column(KEY_COLUMN, row_keys))
    unique_keys, first_indices = np.unique(labelled_keys, return_index=True)
    incident_codes = rows[INCIDENT_COLUMN].take(first_indices).dictionary_encode().indices.to_numpy()
    weights = np.maximum(INCIDENT_WEIGHT / np.bincount(incident_codes)[incident_codes], 1).astype(np.float32)
    statistics.record_count += len(first_indices)
    return rows.take(first_indices).drop_columns(INCIDENT_COLUMN), VerdictWeights(unique_keys, weights)
