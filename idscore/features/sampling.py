"""Encodes any number of rows within a memory limit, by retaining a uniform sample of each class."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN, MIN_WEIGHT_COLUMN
from idscore.features.encoder import Encoder
from idscore.features.labelled_examples import LabelledExamples, get_min_weights
from idscore.records.arrow_conversion import to_category_codes, to_numpy, to_single_batch
from idscore.records.schema import LABEL

_HEADROOM_FRACTION = 1 / 8
"""The fraction of the memory limit that each eviction frees, so that evictions are infrequent."""
_SAMPLING_COLUMNS = {LABEL, COUNT_COLUMN, KEY_COLUMN, MIN_WEIGHT_COLUMN}


@dataclass(frozen=True)
class SamplingResult:
    """The result of `StratifiedSampler.sample`."""

    examples: LabelledExamples
    omitted_row_count: int
    max_keys: np.ndarray
    """The highest retained key of each class. Keys are hashes, so the rows up to it are a random sample."""


def get_row_sizes(examples: LabelledExamples) -> np.ndarray:
    """Return the memory size of each row, in bytes."""
    rows = examples.rows
    fixed_bytes = 8 * len(rows.values) + 4 * rows.oov_counts.shape[1] + rows.payload_prefixes.shape[1]
    return 36 + fixed_bytes + 4 * np.diff(rows.bags.offsets)


@dataclass(frozen=True)
class StratifiedSampler:
    """Evicts rows from the largest classes first, so that a rare class stays complete.

    Rows added by verdicts, and rows with a count of at least `frequent_count`, are pinned: they are never
    evicted, and do not count towards the memory limit.
    """

    encoder: Encoder
    classes: list[str]
    frequent_count: float

    def _is_pinned(self, counts: np.ndarray, min_weights: np.ndarray) -> np.ndarray:
        return (counts >= self.frequent_count) | (min_weights > 0)

    def _is_evictable(self, part: LabelledExamples) -> np.ndarray:
        return ~self._is_pinned(part.counts, part.min_weights)

    def sample(
        self, tables: Iterable[pa.Table], max_bytes: float, max_keys: np.ndarray | None = None
    ) -> SamplingResult:
        """Encode a sample of `tables` whose evictable rows fit in `max_bytes`.

        Pass the `max_keys` of an earlier result to select the same rows again.
        """
        class_indices = {name: index for index, name in enumerate(self.classes)}
        class_count = len(self.classes) + 1  # The last class is for labels that are not in `classes`.
        max_keys = np.full(class_count, 2**64 - 1, np.uint64) if max_keys is None else max_keys
        parts = [LabelledExamples.encode([], self.encoder, self.classes)]
        total_counts, used_bytes = np.zeros(class_count, np.int64), 0
        for table in filter(len, tables):
            rows = to_single_batch(table.select(sorted(_SAMPLING_COLUMNS & set(table.column_names))))
            classes = to_category_codes(rows[LABEL], class_indices, class_count - 1)
            is_pinned = self._is_pinned(to_numpy(rows[COUNT_COLUMN], 1), get_min_weights(rows))
            total_counts += np.bincount(classes[~is_pinned], minlength=class_count)
            is_selected = is_pinned | (to_numpy(rows[KEY_COLUMN], 0) <= max_keys[classes])
            part = LabelledExamples.encode(
                [table if is_selected.all() else table.filter(is_selected)], self.encoder, self.classes
            )
            parts.append(part)
            used_bytes += get_row_sizes(part)[self._is_evictable(part)].sum()
            if used_bytes > max_bytes:
                target_bytes = max_bytes * (1 - _HEADROOM_FRACTION)
                max_keys, used_bytes = self._lower_max_keys(max_keys, parts, target_bytes)
                for index, part in enumerate(parts):
                    is_retained = ~self._is_evictable(part) | (part.keys <= max_keys[part.classes])
                    if not is_retained.all():
                        parts[index] = part.take(np.flatnonzero(is_retained))
        examples = LabelledExamples.concatenate(parts)
        is_evictable = self._is_evictable(examples)
        retained_counts = np.bincount(examples.classes[is_evictable], minlength=class_count)
        class_weights = total_counts / np.maximum(retained_counts, 1)
        weights = np.where(is_evictable, class_weights[examples.classes], 1).astype(np.float32)
        omitted_row_count = int((total_counts - retained_counts).sum())
        return SamplingResult(replace(examples, sampling_weights=weights), omitted_row_count, max_keys)

    def _lower_max_keys(
        self, max_keys: np.ndarray, parts: list[LabelledExamples], target_bytes: float
    ) -> tuple[np.ndarray, int]:
        """Return `max_keys` lowered to fit `target_bytes`, and the size in bytes of the retained rows.

        Each class gets the same number of bytes, or fewer if all its rows fit.
        """
        columns = [
            [column[self._is_evictable(part)] for column in (part.classes, part.keys, get_row_sizes(part))]
            for part in parts
        ]
        classes, keys, sizes = map(np.concatenate, zip(*columns, strict=True))
        order = np.lexsort((keys, classes))
        classes, keys, sizes = classes[order], keys[order], sizes[order]
        byte_offsets = np.cumsum(sizes) - sizes
        offsets_in_class = byte_offsets - byte_offsets[np.searchsorted(classes, classes)]
        retention_order = np.argsort(offsets_in_class, kind="stable")
        evicted = retention_order[np.cumsum(sizes[retention_order]) > target_bytes]
        max_keys = max_keys.copy()
        np.minimum.at(max_keys, classes[evicted], np.maximum(keys[evicted], 1) - np.uint64(1))
        return max_keys, int(sizes[keys <= max_keys[classes]].sum())
