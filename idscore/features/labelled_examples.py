"""Training examples: encoded rows with their labels, counts and weights."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN, MIN_WEIGHT_COLUMN
from idscore.features.encoder import EncodedRows, Encoder
from idscore.features.ngrams.bags import NgramBags
from idscore.records.arrow_conversion import (
    count_distinct_values,
    to_category_codes,
    to_numpy,
    to_single_batch,
)
from idscore.records.schema import BENIGN, LABEL


def get_attack_mask(rows: pa.RecordBatch) -> np.ndarray:
    """Return the mask of the rows whose label is not benign."""
    return to_category_codes(rows[LABEL], {BENIGN: 0}, 1).astype(bool)


def get_min_weights(rows: pa.RecordBatch) -> np.ndarray:
    """Return each row's minimum sample weight, or zeros if `rows` has no MIN_WEIGHT_COLUMN."""
    if MIN_WEIGHT_COLUMN not in rows.schema.names:
        return np.zeros(len(rows), np.float32)
    return to_numpy(rows[MIN_WEIGHT_COLUMN], 0)


def count_labels(rows: pa.RecordBatch) -> Counter[str]:
    """Return the number of rows with each label."""
    return count_distinct_values(rows[LABEL])


@dataclass(frozen=True)
class LabelledExamples:
    """Encoded rows with labels. Every array has one element per row."""

    rows: EncodedRows
    classes: np.ndarray
    """Indices into the dataset's classes, where benign is 0."""
    counts: np.ndarray
    """The number of duplicate records that each row represents."""
    keys: np.ndarray
    """Row hashes: see KEY_COLUMN."""
    min_weights: np.ndarray
    """Above 0 for rows added by verdicts: see MIN_WEIGHT_COLUMN."""
    sampling_weights: np.ndarray
    """The number of rows that each row represents: 1, unless the rows were sampled to fit in memory."""

    @classmethod
    def encode(cls, tables: Iterable[pa.Table], encoder: Encoder, classes: list[str]) -> LabelledExamples:
        """Encode and concatenate `tables`. A label that is not in `classes` gets the index len(classes)."""
        class_indices = {name: index for index, name in enumerate(classes)}
        empty_values = np.zeros((len(encoder.features), 0), np.float32)
        empty_rows = encoder.encode_values(empty_values, NgramBags.create_empty(0))
        dtypes = np.int32, np.int64, np.uint64, np.float32, np.float32
        parts = [cls(empty_rows, *(np.zeros(0, dtype) for dtype in dtypes))]
        for batch in filter(len, map(to_single_batch, tables)):
            part = cls(
                rows=encoder.encode(batch),
                classes=to_category_codes(batch[LABEL], class_indices, len(classes)),
                counts=to_numpy(batch[COUNT_COLUMN], 1),
                keys=to_numpy(batch[KEY_COLUMN], 0),
                min_weights=get_min_weights(batch),
                sampling_weights=np.ones(len(batch), np.float32),
            )
            parts.append(part)
        return cls.concatenate(parts)

    @classmethod
    def concatenate(cls, parts: Sequence[LabelledExamples]) -> LabelledExamples:
        """Return the examples of all `parts`, in order."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls)[1:])
        return cls(EncodedRows.concatenate([part.rows for part in parts]), *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def is_attack(self) -> np.ndarray:
        return self.classes != 0

    @property
    def weights(self) -> np.ndarray:
        """Training weights. They are logarithmic in `counts`, so that no single row dominates."""
        row_weights = np.maximum(1 + np.log(self.counts), self.min_weights).astype(np.float32)
        return row_weights * self.sampling_weights

    @property
    def effective_weights(self) -> np.ndarray:
        """`weights`, scaled down so that sampling weights do not inflate statistical significance."""
        return self.weights / self.sampling_weights.max(initial=1)

    def compute_rarity_factors(self) -> np.ndarray:
        """Return per-row weight factors (1 to 30) that keep a rare family from being fitted as noise."""
        class_sizes = np.bincount(self.classes, self.sampling_weights)
        mean_family_size = class_sizes[1:].sum() / max(int(np.count_nonzero(class_sizes[1:])), 1)
        factors = np.sqrt(mean_family_size / np.maximum(class_sizes, 1)).clip(1, 30)
        return np.r_[1, factors[1:]].astype(np.float32)[self.classes]

    def take(self, row_indices: np.ndarray) -> LabelledExamples:
        """Return the examples at `row_indices`."""
        columns = self.classes, self.counts, self.keys, self.min_weights, self.sampling_weights
        return LabelledExamples(self.rows.take(row_indices), *(column[row_indices] for column in columns))

    def limit_per_class(self, max_class_rows: int, seed: int) -> LabelledExamples:
        """Return up to `max_class_rows` random rows of each class. Rows added by verdicts have priority."""
        random_keys = np.random.default_rng(seed).random(len(self))
        order = np.lexsort((random_keys, self.min_weights == 0, self.classes))
        rank = np.arange(len(self)) - np.searchsorted(self.classes[order], self.classes[order])
        return self.take(np.sort(order[rank < max_class_rows]))

    def subsample(self, row_count: int, seed: int) -> LabelledExamples:
        """Return about `row_count` rows. The largest classes are reduced first."""
        if len(self) <= row_count:
            return self
        class_sizes = np.bincount(self.classes)
        max_class_rows = bisect_left(
            range(len(self)), row_count, key=lambda limit: np.minimum(class_sizes, limit).sum()
        )
        return self.limit_per_class(max_class_rows, seed)
