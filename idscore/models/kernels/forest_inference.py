"""LightGBM's trees as flat arrays, which load without parsing and score dozens of times faster than LightGBM.

Rows do not traverse the trees. Each threshold has a bitset of the rows of a block that exceed it, and each
tree's splits are replayed on whole bitsets, in training order. A block costs about the same for one row as
for all its rows, so small batches use narrow bitsets.
"""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from idscore.jit.cache import compile_kernel
from idscore.models.kernels.bitsets import (
    allocate_bitsets,
    get_word_count,
    intersect_bitsets,
    set_row_bit,
    union_bitsets,
    xor_bitsets,
)

MISSING_VALUE = np.float32(-2e30)
"""Replaces a missing value in training. It is below every real value."""
_LEAF_BITS = 6
MAX_LEAVES = 1 << _LEAF_BITS
_LOW_BIT_PER_BYTE = np.uint64(0x0101010101010101)
_STORED_KEYS = {
    "leaf_counts": "sizes",
    "splits": "splits",
    "leaf_values": "values",
    "thresholds": "cuts",
    "threshold_offsets": "first_cut",
    "output_count": "outputs",
}
"""The safetensors key of each FlatForest field."""


@numba.njit(inline="always")
def _fill_threshold_bitsets(
    exceeding: np.ndarray, values: np.ndarray, thresholds: np.ndarray, rows: np.ndarray, ranks: np.ndarray
) -> None:
    """Add each row to `exceeding[k]` if its value exceeds `thresholds[k]`, for k >= 1.

    `thresholds` ascend from minus infinity. `rows` and `ranks` are scratch arrays, as long as `values`.
    """
    count, min_threshold = np.uint64(0), thresholds[1]
    for row in range(len(values)):  # Most values are below every threshold and need no search.
        rows[count] = row
        count += np.uint64(values[row] > min_threshold)
    ranks[:count] = 1
    # All rows take each step of the binary search together, so consecutive loads are independent.
    remaining = len(thresholds) - 1
    while remaining > 1:
        half = np.uint32(remaining // 2)
        for index in range(count):
            ranks[index] += half * (values[rows[index]] > thresholds[ranks[index] + half])
        remaining -= remaining // 2
    bitset_bytes, max_rank = exceeding.reshape(-1).view(np.uint8), 0
    for index in range(count):
        set_row_bit(bitset_bytes, get_word_count(exceeding), ranks[index], rows[index])
        max_rank = max(max_rank, ranks[index])
    for rank in range(max_rank, 1, -1):
        xor_bitsets(exceeding, rank - 1, exceeding, rank)


@numba.njit(inline="always")
def _compute_leaf_indices(
    packed_indices: np.ndarray, bit_planes: np.ndarray, leaves: np.ndarray, leaf_count: int
) -> None:
    """Convert each leaf's row bitset to each row's leaf index, eight to a word of `packed_indices`."""
    for bit in range(_LEAF_BITS - 1, -1, -1):
        union_bitsets(bit_planes, bit, leaves, 1 << bit, min(leaf_count, 2 << bit))
        for leaf in range(1 << bit, min(leaf_count, 2 << bit)):
            xor_bitsets(leaves, leaf - (1 << bit), leaves, leaf)
    word_count, plane_words = get_word_count(leaves), bit_planes.flat
    for word in range(word_count):
        for shift in range(8):
            packed = np.uint64(0)
            for bit in range(_LEAF_BITS):
                low_bits = plane_words[bit * word_count + word] >> np.uint64(shift) & _LOW_BIT_PER_BYTE
                packed |= low_bits << np.uint64(bit)
            packed_indices[shift * word_count + word] = packed


@numba.njit
def _accumulate_trees(
    sums: np.ndarray,
    exceeding: np.ndarray,
    leaf_counts: np.ndarray,
    splits: np.ndarray,
    leaf_values: np.ndarray,
) -> None:
    """Add each tree's leaf values for one block to `sums`, which is (outputs, rows)."""
    word_count = get_word_count(exceeding)
    leaves = np.empty((MAX_LEAVES, *exceeding.shape[1:]), np.uint64)
    bit_planes = np.empty((_LEAF_BITS, *exceeding.shape[1:]), np.uint64)
    # Four trees are buffered, and then added in one pass over the rows.
    packed_indices, buffered = np.zeros((4, 8 * word_count), np.uint64), np.zeros((4, MAX_LEAVES), np.float32)
    indices, leaf_offsets = packed_indices.view(np.uint8), leaf_counts.cumsum() - leaf_counts
    for output in range(len(sums)):
        for iteration, tree in enumerate(range(output, len(leaf_counts), len(sums))):
            slot = iteration % 4
            leaves[0] = ~np.uint64(0)
            for new_leaf in range(1, leaf_counts[tree]):
                split = np.uint64(leaf_offsets[tree] - tree + new_leaf - 1)
                intersect_bitsets(leaves, new_leaf, leaves, splits[split, 0], exceeding, splits[split, 1])
                xor_bitsets(leaves, splits[split, 0], leaves, new_leaf)
            _compute_leaf_indices(packed_indices[slot], bit_planes, leaves, leaf_counts[tree])
            for leaf in range(leaf_counts[tree]):
                buffered[slot, leaf] = leaf_values[np.uint64(leaf_offsets[tree] + leaf)]
            if slot == 3 or tree + len(sums) >= len(leaf_counts):
                buffered[slot + 1 :] = 0
                for row in range(sums.shape[1]):
                    total = sums[output, row] + buffered[0, indices[0, row]] + buffered[1, indices[1, row]]
                    sums[output, row] = total + buffered[2, indices[2, row]] + buffered[3, indices[3, row]]


@compile_kernel
def _predict_blocks(
    out: np.ndarray,
    exceeding: np.ndarray,
    features: np.ndarray,
    ngram_offsets: np.ndarray,
    ngram_ids: np.ndarray,
    thresholds: np.ndarray,
    threshold_offsets: np.ndarray,
    column_bitsets: np.ndarray,
    trees: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Fill `out`, block by block. `exceeding` is scratch: a bitset per threshold, and one spare bitset."""
    word_count, bitset_bytes = get_word_count(exceeding), exceeding.reshape(-1).view(np.uint8)
    block_rows, ngram_bitsets = 64 * word_count, column_bitsets[len(features) :]
    rows, ranks = np.empty(block_rows, np.uint32), np.empty(block_rows, np.uint32)
    for start in range(0, len(out), block_rows):
        stop = min(start + block_rows, len(out))
        bitset_bytes[:] = 0
        for feature in range(len(features)):
            first, last = threshold_offsets[feature], threshold_offsets[feature + 1]
            if last > first:
                values = features[feature, start:stop]
                _fill_threshold_bitsets(exceeding[first:last], values, thresholds[first:last], rows, ranks)
        for row in range(stop - start if len(ngram_bitsets) > 1 else 0):
            for offset in range(
                np.uint64(ngram_offsets[start + row]), np.uint64(ngram_offsets[start + row + 1])
            ):
                ngram_id = min(np.uint32(ngram_ids[offset]), np.uint32(len(ngram_bitsets) - 1))
                set_row_bit(bitset_bytes, word_count, ngram_bitsets[ngram_id], row)
        sums = np.zeros((out.shape[1], stop - start), np.float32)
        _accumulate_trees(sums, exceeding, *trees)
        for output in range(len(sums)):
            for row in range(stop - start):
                out[start + row, output] = sums[output, row]


@dataclass(frozen=True)
class FlatForest:
    """A boosted forest as flat arrays. Its columns are the features, then the vocabulary's n-grams."""

    leaf_counts: np.ndarray
    """The number of leaves of each tree."""
    splits: np.ndarray
    """(splits, 2): a leaf index and a threshold index. A tree's split k moves the rows of that leaf that
    exceed the threshold to leaf k + 1."""
    leaf_values: np.ndarray
    thresholds: np.ndarray
    """Ascending within each column, column after column. Each used column starts with minus infinity."""
    threshold_offsets: np.ndarray
    """(columns + 1,): the offset of each column in `thresholds`, then the total length."""
    output_count: np.ndarray
    """One element. Tree t adds to output t % output_count."""

    @cached_property
    def _column_bitsets(self) -> np.ndarray:
        """The bitset index of each column's highest threshold, then the index of the spare bitset.

        An n-gram that is present exceeds its only threshold. Unused n-grams share the spare bitset.
        """
        offsets, spare_index = self.threshold_offsets, len(self.thresholds)
        indices = np.where(np.diff(offsets), offsets[1:] - 1, spare_index)
        return np.append(indices, spare_index).astype(np.uint32)

    def predict(self, features: np.ndarray, ngram_offsets: np.ndarray, ngram_ids: np.ndarray) -> np.ndarray:
        """Return the (rows, outputs) raw scores.

        `features` is (features, rows), with NaN for a missing value. Row r contains the n-grams
        `ngram_ids[ngram_offsets[r] : ngram_offsets[r + 1]]`.
        """
        out = np.empty((features.shape[1], self.output_count.item()), np.float32)
        exceeding = allocate_bitsets(len(self.thresholds) + 1, len(out))
        features = features[: len(self.threshold_offsets) - 1]
        if exceeding.ndim == 1:  # A small copy, so that the narrow kernel is compiled for one layout only.
            features = np.ascontiguousarray(features)
        _predict_blocks(
            out,
            exceeding,
            features,
            ngram_offsets,
            ngram_ids,
            self.thresholds,
            self.threshold_offsets,
            self._column_bitsets,
            (self.leaf_counts, self.splits, self.leaf_values),
        )
        return out

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored key."""
        return {key: getattr(self, field) for field, key in _STORED_KEYS.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> FlatForest:
        """Rebuild a forest from the result of `to_arrays`."""
        return cls(**{field: arrays[key] for field, key in _STORED_KEYS.items()})

    @classmethod
    def parse(cls, model_string: str) -> FlatForest:
        """Parse `Booster.model_to_string()` of a model trained on numeric columns with no missing values."""
        header, *trees = (
            dict(line.split("=", 1) for line in section.splitlines() if "=" in line)
            for section in model_string.split("end of trees")[0].split("\nTree=")
        )

        def parse_field(name: str, dtype: type) -> np.ndarray:
            return np.array(" ".join(tree.get(name, "") for tree in trees).split(), dtype)

        leaf_counts, columns = parse_field("num_leaves", np.int32), parse_field("split_feature", np.int64)
        if leaf_counts.max() > MAX_LEAVES:
            raise ValueError(f"a tree has num_leaves={leaf_counts.max()}, expected at most {MAX_LEAVES}")
        # A threshold that is rounded down partitions float32 values exactly as the float64 threshold does.
        exact = parse_field("threshold", np.float64)
        rounded = exact.astype(np.float32)
        thresholds = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        pairs = np.c_[np.r_[columns, columns], np.r_[thresholds, np.full(len(columns), -np.inf)]]
        unique_pairs, threshold_indices = np.unique(pairs, axis=0, return_inverse=True)
        leaves = [leaf for tree in trees for leaf in _find_split_leaves(tree.get("left_child", ""))]
        return cls(
            leaf_counts,
            np.c_[leaves, threshold_indices[: len(columns)]].astype(np.uint32),
            parse_field("leaf_value", np.float64).astype(np.float32),
            unique_pairs[:, 1].astype(np.float32),
            np.searchsorted(unique_pairs[:, 0], np.arange(int(header["max_feature_idx"]) + 2)),
            np.array([int(header["num_tree_per_iteration"])]),
        )


def _find_split_leaves(left_children: str) -> list[int]:
    """Return the leaf that each split divides. The left child keeps the index; leaf k is written as ~k."""
    leaves = [int(child) for child in left_children.split()]
    for split in reversed(range(len(leaves))):
        leaves[split] = ~leaves[split] if leaves[split] < 0 else leaves[leaves[split]]
    return leaves
