"""The set of vocabulary n-grams in each row, in compressed sparse row (CSR) form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from idscore.jit.cache import compile_kernel


@dataclass(frozen=True)
class NgramBags:
    """Row r contains the distinct vocabulary indices ngram_ids[offsets[r]:offsets[r + 1]]."""

    offsets: np.ndarray
    ngram_ids: np.ndarray

    @classmethod
    def create_empty(cls, row_count: int) -> NgramBags:
        """Return `row_count` empty bags."""
        return cls(np.zeros(row_count + 1, np.int64), np.zeros(0, np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence[NgramBags]) -> NgramBags:
        """Return the bags of all `parts`, in order."""
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(np.cumsum(lengths), np.concatenate([part.ngram_ids for part in parts]))

    def filter(self, mask: np.ndarray) -> NgramBags:
        """Return bags with only the n-grams selected by `mask`, which has the shape of `ngram_ids`."""
        return NgramBags(*_filter_ngram_ids(self.offsets, self.ngram_ids, mask))

    def apply_dropout(self, dropout_rate: float, rng: np.random.Generator) -> NgramBags:
        """Return bags with each n-gram removed with probability `dropout_rate`."""
        return self.filter(rng.integers(256, size=len(self.ngram_ids), dtype=np.uint8) >= dropout_rate * 256)

    def take(self, row_indices: np.ndarray) -> NgramBags:
        """Return the bags at `row_indices`."""
        if not len(self.ngram_ids):
            return NgramBags.create_empty(len(row_indices))
        starts = self.offsets[row_indices]
        offsets = np.cumsum(np.r_[0, self.offsets[row_indices + 1] - starts])
        return NgramBags(offsets, _gather_ngram_ids(self.ngram_ids, starts, offsets))


@compile_kernel
def _filter_ngram_ids(
    offsets: np.ndarray, ngram_ids: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and n-gram ids that remain after applying `mask`."""
    output_offsets, output_ids = np.zeros_like(offsets), np.empty(len(ngram_ids), ngram_ids.dtype)
    output_count = np.uint64(0)
    for row in range(len(offsets) - 1):
        for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            output_ids[output_count] = ngram_ids[index]
            output_count += np.uint64(mask[index])
        output_offsets[row + 1] = output_count
    return output_offsets, output_ids[:output_count]


@compile_kernel
def _gather_ngram_ids(ngram_ids: np.ndarray, starts: np.ndarray, output_offsets: np.ndarray) -> np.ndarray:
    """Concatenate the slices of `ngram_ids` that begin at `starts`, with lengths from `output_offsets`."""
    output_ids = np.empty(output_offsets[-1], ngram_ids.dtype)
    for row in range(len(starts)):
        source, target = ngram_ids[starts[row] :], output_ids[output_offsets[row] : output_offsets[row + 1]]
        for index in range(len(target)):
            target[index] = source[index]
    return output_ids
