"""N-gram keys, the vocabulary of selected n-grams, and matching rows against it.

An n-gram's key has 24 bits: its bytes if they fit, else a hash of them. Memory use therefore does not depend
on the payloads, even encrypted ones.
"""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
import pyarrow as pa

from idscore.features.ngrams.bags import NgramBags
from idscore.features.ngrams.ngram_spec import NgramInput, NgramSpec
from idscore.features.ngrams.perfect_hash import (
    HASH_MULTIPLIER,
    PerfectHashTable,
    build_hash_table,
    look_up_key,
)
from idscore.jit.cache import compile_kernel
from idscore.jit.numba_internals import NO_REFERENCE_COUNTING

KEY_BITS = 24
OOV_ID, NO_NGRAM_ID = -1, -2
"""The ids of an out-of-vocabulary (OOV) n-gram, and of a position on which no n-gram is centred."""


@numba.njit(inline="always")
def compute_ngram_key(window: np.uint64, size: int) -> np.uint64:
    """Return the key of the last `size` bytes shifted into `window`."""
    ngram = window & (np.uint64(0xFFFFFFFFFFFFFFFF) >> np.uint64(64 - 8 * size))
    return ngram if 8 * size <= KEY_BITS else (ngram * HASH_MULTIPLIER) >> np.uint64(64 - KEY_BITS)


@dataclass(frozen=True)
class NgramCandidates:
    """The highest-ranked n-grams of one `NgramSpec`."""

    keys: np.ndarray
    gain: np.ndarray
    """Information gain, in bits."""
    row_counts: np.ndarray
    """The number of rows that contain each n-gram."""


def rank_ngrams(gain: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    """Return the indices that sort n-grams by descending `gain`, then by descending `row_counts`."""
    # With one class every gain is zero, so the most frequent n-grams rank first.
    return np.lexsort((-row_counts, -gain.round(12)))


@numba.njit(**NO_REFERENCE_COUNTING)
def _look_up_row(
    row_buffer: np.ndarray, ngram_input: NgramInput, row: int, table: PerfectHashTable
) -> tuple[int, int]:
    """Fill `row_buffer` with each n-gram's id + 1, or 0 if OOV. Return the n-gram count and the OOV count.

    Two short loops run nearly twice as fast as one fused loop.
    """
    (offsets, data, byte_map, size, step), (displacements, slots) = ngram_input, table
    row_bytes, window, oov_count = data[offsets[row] : offsets[row + 1]], np.uint64(0), 0
    for offset in range(len(row_bytes)):
        window = (window << np.uint64(8)) | np.uint64(byte_map[row_bytes[offset]])
        row_buffer[offset] = compute_ngram_key(window, size)
    ngram_count = max((len(row_bytes) - size) // step + 1, 0)
    for index in range(ngram_count):
        value = look_up_key(np.uint64(row_buffer[np.uint64(size - 1 + index * step)]), displacements, slots)
        row_buffer[index] = value
        oov_count += value == 0
    return ngram_count, oov_count


@compile_kernel
def _match_ngrams(
    inputs: tuple[NgramInput, ...],
    tables: tuple[PerfectHashTable, ...],
    vocabulary_size: int,
    row_buffer: np.ndarray,
    ngram_ids: np.ndarray,
    start_positions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `ngram_ids` and, unless it is empty, `start_positions`. Return the row offsets and OOV counts."""
    row_count = len(inputs[0][0]) - 1
    offsets, oov_counts = np.zeros(row_count + 1, np.int64), np.zeros((row_count, len(inputs)), np.int32)
    last_row, match_count = np.full(vocabulary_size + 1, -1, np.int32), np.uint64(0)
    for row in range(row_count):
        last_row[0] = row  # Marks OOV n-grams as duplicates, so that they are skipped.
        for spec_index in range(len(inputs)):
            ngram_count, oov_count = _look_up_row(row_buffer, inputs[spec_index], row, tables[spec_index])
            oov_counts[row, spec_index] = oov_count
            for position in range(ngram_count):
                value = row_buffer[position]
                if last_row[value] != row:
                    last_row[value], ngram_ids[match_count] = row, value - 1
                    if len(start_positions):
                        start_positions[match_count] = position
                    match_count += np.uint64(1)
        offsets[row + 1] = match_count
    return offsets, oov_counts


@compile_kernel
def _align_ngram_ids(ngram_input: NgramInput, table: PerfectHashTable, row_buffer: np.ndarray) -> np.ndarray:
    offsets, _, _, size, step = ngram_input
    ngram_ids = np.full((offsets[-1] - offsets[0]) // step, NO_NGRAM_ID, np.int32)
    for row in range(len(offsets) - 1):
        first_centre = (offsets[row] - offsets[0] + size - 1 - size // 2) // step
        for position in range(_look_up_row(row_buffer, ngram_input, row, table)[0]):
            ngram_ids[first_centre + position] = np.int32(row_buffer[position]) - 1
    return ngram_ids


def _allocate_row_buffer(*inputs: NgramInput) -> np.ndarray:
    """Return a uint32 buffer with one element per byte of the longest row."""
    return np.empty(max(np.diff(offsets).max(initial=0) for offsets, *_ in inputs), np.uint32)


@dataclass(frozen=True)
class NgramMatches:
    """The result of `Vocabulary.match_ngrams`."""

    bags: NgramBags
    oov_counts: np.ndarray
    """(rows, specs): the number of out-of-vocabulary n-grams."""
    start_positions: np.ndarray
    """For each of `bags.ngram_ids`, its first position in its row, in bytes or tokens. Empty by default."""


@dataclass(frozen=True)
class Vocabulary:
    """The selected n-grams, in rank order. An n-gram's id is its index in the arrays."""

    specs: list[NgramSpec]
    spec_indices: np.ndarray
    """Each n-gram's index into `specs`."""
    keys: np.ndarray
    gain: np.ndarray
    """Information gain, in bits."""

    @classmethod
    def from_candidates(cls, candidates: dict[NgramSpec, NgramCandidates], max_size: int) -> Vocabulary:
        """Select the `max_size` highest-ranked n-grams across all specs."""
        groups = list(candidates.values())
        keys = np.concatenate([np.zeros(0), *(group.keys for group in groups)])
        gain = np.concatenate([np.zeros(0), *(group.gain for group in groups)])
        row_counts = np.concatenate([np.zeros(0), *(group.row_counts for group in groups)])
        group_sizes = [len(group.keys) for group in groups]
        spec_indices = np.repeat(np.arange(len(groups), dtype=np.uint8), group_sizes)
        selected = rank_ngrams(gain, row_counts)[:max_size]
        return cls(list(candidates), spec_indices[selected], keys[selected].astype(np.int32), gain[selected])

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def columns(self) -> list[str]:
        """The distinct column names of `specs`."""
        return list(dict.fromkeys(spec.column for spec in self.specs))

    @cached_property
    def _tables(self) -> tuple[PerfectHashTable, ...]:
        """One table per spec, from key to n-gram id + 1."""
        ids_by_spec = (np.flatnonzero(self.spec_indices == index) for index in range(len(self.specs)))
        return tuple(build_hash_table(self.keys[ngram_ids], ngram_ids + 1) for ngram_ids in ids_by_spec)

    def match_ngrams(self, rows: pa.RecordBatch, with_start_positions: bool = False) -> NgramMatches:
        """Find the vocabulary's n-grams in each of `rows`, and count the out-of-vocabulary n-grams."""
        if not self.specs or not len(rows):
            oov_counts = np.zeros((len(rows), len(self.specs)), np.int32)
            return NgramMatches(NgramBags.create_empty(len(rows)), oov_counts, np.zeros(0, np.int32))
        inputs = tuple(spec.prepare_input(rows[spec.column]) for spec in self.specs)
        capacity = 1 + sum(int(byte_offsets[-1] - byte_offsets[0]) for byte_offsets, *_ in inputs)
        ngram_ids = np.empty(capacity, np.int32)
        start_positions = np.empty(capacity if with_start_positions else 0, np.int32)
        offsets, oov_counts = _match_ngrams(
            inputs, self._tables, len(self), _allocate_row_buffer(*inputs), ngram_ids, start_positions
        )
        bags = NgramBags(offsets, ngram_ids[: offsets[-1]])
        return NgramMatches(bags, oov_counts, start_positions[: offsets[-1]])

    def align_ngram_ids(self, spec_index: int, column: pa.Array) -> np.ndarray:
        """Return, for each byte or token of `column`, the id of the n-gram that is centred on it.

        The id is OOV_ID for an out-of-vocabulary n-gram, and NO_NGRAM_ID at the ends of a row.
        """
        ngram_input = self.specs[spec_index].prepare_input(column)
        return _align_ngram_ids(ngram_input, self._tables[spec_index], _allocate_row_buffer(ngram_input))
