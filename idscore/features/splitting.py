"""Splits rows into training, validation and held-out sets: by time if rows have timestamps, else randomly.

Each (source, label) stratum is split separately, so that a stratum that starts late still has training rows.
Benign rows are split within each of several periods, as a threshold set on one hour does not generalize to
the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from idscore.api.dataset import SplitSettings
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN
from idscore.features.labelled_examples import get_attack_mask, get_min_weights
from idscore.records.schema import BENIGN, LABEL

SPLITS = TRAIN, VALIDATION, HOLDOUT = "train", "validation", "holdout"
FREQUENT = "frequent"
"""Copies of the benign training rows with high counts, which the threshold must take into account."""
CLEARED = "cleared"
"""Copies of the training rows with a benign verdict, which every sample must include."""
SOURCE_COLUMN = "row_source"
"""The index of the row's source."""
SKETCH_ROWS = 4096
MIN_PERIOD_ROWS = 100
_TIE_BREAK_MASK = 0xFFFFFFFF
"""A key's low 32 bits order rows randomly, independently of their storage order."""

MIN_FREQUENT_COUNT, MIN_FREQUENT_FRACTION = 20, 1e-4

SortKey = tuple[int, int]
"""A timestamp and a random tie-breaker."""
_MIN_SORT_KEY = (-(2**63), 0)
Stratum = tuple[int, str]
"""A source index and a label."""
Sketch = dict[Stratum, dict[int, int]]
"""For each stratum, the timestamps of the rows with the lowest keys: a sample that merges in any order."""


def _get_start_times(rows: pa.RecordBatch) -> np.ndarray:
    """Return each row's start timestamp as an integer, or 0 if it has none."""
    if "start" not in rows.schema.names:
        return np.zeros(len(rows), np.int64)
    return rows["start"].cast(pa.int64()).fill_null(0).to_numpy()


def _group_by_stratum(rows: pa.RecordBatch) -> dict[Stratum, np.ndarray]:
    """Return the ascending row indices of each stratum."""
    table = pa.table({SOURCE_COLUMN: rows[SOURCE_COLUMN], LABEL: rows[LABEL], "index": np.arange(len(rows))})
    groups = table.group_by([SOURCE_COLUMN, LABEL], use_threads=False).aggregate([("index", "list")])
    strata = zip(groups[SOURCE_COLUMN].to_pylist(), groups[LABEL].to_pylist(), strict=True)
    row_indices = (indices.values.to_numpy() for indices in groups["index_list"])
    return dict(zip(strata, row_indices, strict=True))


def build_sketch(rows: pa.RecordBatch) -> Sketch:
    """Return the sketch of `rows`, which must be distinct and sorted by key."""
    keys, times = rows[KEY_COLUMN].to_numpy(), _get_start_times(rows)
    sketch = {}
    for stratum, row_indices in _group_by_stratum(rows).items():
        sampled = row_indices[:SKETCH_ROWS]
        sketch[stratum] = dict(zip(keys[sampled].tolist(), times[sampled].tolist(), strict=True))
    return sketch


def merge_sketches(sketches: Sequence[Sketch]) -> Sketch:
    """Return the union of `sketches`. A key that occurs in several gets its earliest timestamp."""
    merged: Sketch = {}
    for sketch in sketches:
        for stratum, times in sketch.items():
            merged_times = merged.setdefault(stratum, {})
            for key, time in times.items():
                merged_times[key] = min(time, merged_times.get(key, time))
    return {stratum: dict(sorted(times.items())[:SKETCH_ROWS]) for stratum, times in merged.items()}


def _compute_split_boundaries(
    sort_keys: list[SortKey], validation_fraction: float, holdout_fraction: float, period_count: int
) -> list[tuple[int, SortKey]]:
    """Return (split index, first sort key) for each period's training, validation and held-out range."""
    period_count = max(min(period_count, len(sort_keys) // MIN_PERIOD_ROWS), 1)
    boundaries = []
    for start, stop in pairwise(len(sort_keys) * index // period_count for index in range(period_count + 1)):
        holdout_start = stop - int((stop - start) * holdout_fraction)
        validation_start = holdout_start - int((stop - start) * validation_fraction)
        for split_index, split_start in enumerate((start, validation_start, holdout_start)):
            if split_start < stop:
                boundaries.append((split_index, sort_keys[split_start]))
    return boundaries


@dataclass(frozen=True)
class DatasetSplitter:
    """Assigns rows to splits, by boundaries fitted on a sketch of the dataset."""

    by_time: bool
    boundaries: dict[Stratum, list[tuple[int, SortKey]]]
    """For each stratum, in order: an index into SPLITS, and the sort key at which its range begins."""
    frequent_count: float
    """A benign row with at least this count stays in training, as it could dominate another split."""

    @classmethod
    def fit(
        cls,
        sketch: Sketch,
        settings: SplitSettings,
        by_time: bool,
        benign_record_count: int,
        explicit_splits: dict[int, str],
    ) -> DatasetSplitter:
        """Fit the boundaries. `explicit_splits` maps a source's index to the split of all its rows."""
        boundaries, benign_row_count = {}, 0.0
        for (source, label), times in sketch.items():
            sort_keys = sorted((time * by_time, key & _TIE_BREAK_MASK) for key, time in times.items())
            holdout_fraction = settings.holdout if label == BENIGN else settings.attack_holdout
            boundaries[source, label] = _compute_split_boundaries(
                sort_keys,
                validation_fraction=0 if VALIDATION in explicit_splits.values() else settings.validation,
                holdout_fraction=0 if HOLDOUT in explicit_splits.values() else holdout_fraction,
                period_count=settings.periods if by_time and label == BENIGN else 1,
            )
            if source in explicit_splits:
                boundaries[source, label] = [(SPLITS.index(explicit_splits[source]), _MIN_SORT_KEY)]
            if label == BENIGN:
                # Keys are uniform, so the highest key of a full sketch estimates the row count.
                benign_row_count += len(times) * (2**64 / max(times) if len(times) == SKETCH_ROWS else 1)
        mean_count = benign_record_count / max(benign_row_count, 1)
        frequent_count = max(MIN_FREQUENT_COUNT, MIN_FREQUENT_FRACTION * benign_record_count, 5 * mean_count)
        return cls(by_time, boundaries, frequent_count)

    def split(self, rows: pa.RecordBatch) -> dict[str, pa.RecordBatch]:
        """Return the rows of each split, of FREQUENT and, if there are any, of CLEARED.

        `rows` must be distinct and sorted by key.
        """
        keys, times = rows[KEY_COLUMN].to_numpy(), _get_start_times(rows) * self.by_time
        split_indices = np.zeros(len(rows), np.int8)
        is_frequent = rows[COUNT_COLUMN].to_numpy() >= self.frequent_count
        for stratum, row_indices in _group_by_stratum(rows).items():
            is_frequent[row_indices] &= stratum[1] == BENIGN
            stratum_times, tie_breakers = times[row_indices], keys[row_indices] & _TIE_BREAK_MASK
            stratum_splits = np.zeros(len(row_indices), np.int8)
            for split_index, (time, tie_breaker) in self.boundaries[stratum]:
                is_after = (stratum_times > time) | ((stratum_times == time) & (tie_breakers >= tie_breaker))
                stratum_splits[is_after] = split_index
            split_indices[row_indices] = stratum_splits
        # Rows that differ only in their label get the same split, so that no key occurs in two splits.
        first_indices = np.searchsorted(keys, keys)
        has_verdict = get_min_weights(rows) > 0
        split_indices[first_indices[is_frequent | has_verdict]] = SPLITS.index(TRAIN)
        split_indices = split_indices[first_indices]
        parts = {name: rows.filter(split_indices == index) for index, name in enumerate(SPLITS)}
        if (is_cleared := has_verdict & ~get_attack_mask(rows)).any():
            parts[CLEARED] = rows.filter(is_cleared)
        return parts | {FREQUENT: rows.filter(is_frequent)}
