"""Counts n-grams in a fixed-size table, and ranks them by information gain."""

import numpy as np
import pyarrow as pa

from idscore.features.ngrams.ngram_spec import NgramInput, NgramSpec
from idscore.features.ngrams.vocabulary import KEY_BITS, NgramCandidates, compute_ngram_key, rank_ngrams
from idscore.jit.cache import compile_kernel

_BENIGN, _ATTACK, _LAST_ROW = range(3)
"""The table's columns: two row counts, and the 1-based number of the last row that contained the n-gram."""
_SMALL_COUNT_LIMIT = 128
"""Nearly every n-gram has fewer rows than this in both classes, so its gain can be precomputed."""
_SCAN_BATCH_SIZE = 1 << 16


@compile_kernel
def _count_ngrams(
    table: np.ndarray, ngram_input: NgramInput, classes: np.ndarray, first_row: int, key_buffer: np.ndarray
) -> None:
    """Add each row's distinct n-grams to `table`. `key_buffer` must be as long as the longest row."""
    offsets, data, byte_map, size, step = ngram_input
    for row in range(len(classes)):
        window, row_number, class_index = np.uint64(0), np.int32(first_row + row + 1), classes[row]
        row_bytes = data[offsets[row] : offsets[row + 1]]
        for offset in range(len(row_bytes)):
            window = (window << np.uint64(8)) | np.uint64(byte_map[row_bytes[offset]])
            key_buffer[offset] = compute_ngram_key(window, size)
        # A separate short loop lets the CPU overlap the table's cache misses.
        for offset in range(np.uint64(size - 1), np.uint64(len(row_bytes)), np.uint64(step)):
            key = key_buffer[offset]
            table[key, class_index] += table[key, _LAST_ROW] != row_number
            table[key, _LAST_ROW] = row_number


@compile_kernel
def _scan_candidate_keys(
    table: np.ndarray, start_key: np.int64, is_pruned: np.ndarray
) -> tuple[np.ndarray, np.int64]:
    """Return the next batch of keys whose counts are not marked in `is_pruned`, and the next `start_key`."""
    keys, key_count = np.empty(_SCAN_BATCH_SIZE, np.int64), 0
    for key in range(np.uint64(start_key), np.uint64(len(table))):
        if key_count == len(keys):
            return keys, np.int64(key)
        benign_count, attack_count = np.uint32(table[key, _BENIGN]), np.uint32(table[key, _ATTACK])
        if max(benign_count, attack_count) >= _SMALL_COUNT_LIMIT or not is_pruned[benign_count, attack_count]:
            keys[key_count] = key
            key_count += 1
    return keys[:key_count], np.int64(len(table))


def _compute_weighted_entropy(counts: np.ndarray) -> np.ndarray:
    """Return the entropy in bits over the last axis of `counts`, multiplied by the total count."""
    total = counts.sum(axis=-1, keepdims=True)
    return -(counts * np.log2(np.maximum(counts, 1) / np.maximum(total, 1))).sum(axis=-1)


def compute_ngram_gain(ngram_counts: np.ndarray, class_row_counts: np.ndarray) -> np.ndarray:
    """Return each n-gram's information gain, in bits.

    `ngram_counts` (n-grams, classes) counts the rows that contain the n-gram, and `class_row_counts`
    (classes,) counts all rows.
    """
    return (
        _compute_weighted_entropy(class_row_counts)
        - _compute_weighted_entropy(ngram_counts)
        - _compute_weighted_entropy(class_row_counts - ngram_counts)
    ) / class_row_counts.sum()


class NgramCounter:
    """Counts the benign rows and the attack rows that contain each n-gram of one `NgramSpec`."""

    def __init__(self, spec: NgramSpec) -> None:
        self.spec = spec
        self.table = np.zeros((1 << KEY_BITS, 3), np.int32)
        self.class_row_counts = np.zeros(2, np.int64)

    @property
    def counts(self) -> np.ndarray:
        """(keys, 2): a writable view of the benign and attack row counts. Add these to merge counters."""
        return self.table[:, :_LAST_ROW]

    def add(self, column: pa.Array, is_attack: np.ndarray) -> None:
        """Count the n-grams of `column`. `is_attack` has one element per row."""
        classes, ngram_input = is_attack.astype(np.uint8), self.spec.prepare_input(column)
        key_buffer = np.empty(np.diff(ngram_input[0]).max(initial=0), np.uint32)
        _count_ngrams(self.table, ngram_input, classes, int(self.class_row_counts.sum()), key_buffer)
        self.class_row_counts += np.bincount(classes, minlength=2)

    def select_candidates(self, max_count: int) -> NgramCandidates:
        """Return up to `max_count` n-grams in the order of `rank_ngrams`. Ties go to the lowest key."""
        count_pairs = np.moveaxis(np.indices((_SMALL_COUNT_LIMIT, _SMALL_COUNT_LIMIT)), 0, -1)
        pair_gain = compute_ngram_gain(count_pairs, self.class_row_counts).round(12)
        pair_row_counts = count_pairs.sum(axis=-1)
        is_pruned = pair_row_counts < 2  # An n-gram that occurs in only one row does not generalize.
        keys, start_key = np.zeros(0, np.int64), np.int64(0)
        while start_key < len(self.table):
            new_keys, start_key = _scan_candidate_keys(self.table, start_key, is_pruned)
            keys = np.r_[keys, new_keys]
            counts = self.table[keys, :_LAST_ROW]
            gain, row_counts = compute_ngram_gain(counts, self.class_row_counts), counts.sum(axis=1)
            selected = rank_ngrams(gain, row_counts)[:max_count]
            keys, gain, row_counts = keys[selected], gain[selected], row_counts[selected]
            if len(keys) == max_count:
                min_gain = gain[-1].round(12)
                is_pruned |= pair_gain < min_gain
                is_pruned |= (pair_gain == min_gain) & (pair_row_counts <= row_counts[-1])
        return NgramCandidates(keys, gain, row_counts)
