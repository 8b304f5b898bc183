"""Merges rows with identical model inputs into one row with a record count."""

from collections.abc import Sequence

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.jit.cache import compile_kernel
from idscore.records.arrow_conversion import get_binary_buffers, to_numpy, to_single_batch
from idscore.records.schema import LABEL

KEY_COLUMN = "row_key"
"""A 64-bit hash of the model inputs. Rows are stored in key order, so the first n are a random sample."""
COUNT_COLUMN = "row_count"
MIN_WEIGHT_COLUMN = "row_emphasis"
"""The minimum sample weight of a row added by a verdict, else 0. Absent if verdicts added no rows."""


@numba.njit(inline="always")
def _mix_hash(state: np.uint64, value: np.uint64) -> np.uint64:
    """Mix `value` into the hash `state` with SplitMix64's output function."""
    mixed = (state ^ value) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@compile_kernel
def _hash_integers(keys: np.ndarray, values: np.ndarray) -> None:
    """Mix each row's integer value into its key, in place."""
    for row in range(len(keys)):
        keys[row] = _mix_hash(keys[row], np.uint64(values[row]))


@compile_kernel
def _hash_bytes(keys: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> None:
    """Mix the length and content of each row's byte string into its key, in place."""
    for row in range(len(keys)):
        key = _mix_hash(keys[row], np.uint64(offsets[row + 1] - offsets[row]))
        for start in range(offsets[row], offsets[row + 1], 8):
            chunk = np.uint64(0)
            for offset in range(start, min(start + 8, offsets[row + 1])):
                chunk = (chunk << np.uint64(8)) | np.uint64(data[offset])
            key = _mix_hash(key, chunk)
        keys[row] = key


def compute_row_keys(rows: pa.RecordBatch, columns: Sequence[str], seed: int) -> np.ndarray:
    """Return a uint64 hash of each row's values in `columns`, whatever the order of `columns`."""
    keys = np.full(len(rows), (seed * 0x9E3779B97F4A7C15) % 2**64, np.uint64)
    for name in sorted(columns):
        if rows[name].type in (pa.binary(), pa.string()):
            _hash_bytes(keys, *get_binary_buffers(rows[name]))
        else:
            # Model inputs are float32. Adding zero converts -0.0 to 0.0.
            with np.errstate(over="ignore"):
                values = to_numpy(rows[name], np.nan).astype(np.float32) + np.float32(0)
            _hash_integers(keys, values.view(np.uint32))
    return keys


def deduplicate_rows(table: pa.Table) -> pa.RecordBatch:
    """Return the earliest row of each (key, label) pair with the pair's total count, sorted by key."""
    sort_columns = [KEY_COLUMN, LABEL, *(["start"] if "start" in table.column_names else [])]
    order = pc.sort_indices(table, [(name, "ascending") for name in sort_columns])
    sorted_rows = to_single_batch(table.select([KEY_COLUMN, LABEL, COUNT_COLUMN]).take(order))
    keys = sorted_rows[KEY_COLUMN].to_numpy()
    label_codes = sorted_rows[LABEL].dictionary_encode(null_encoding="encode").indices.to_numpy()
    group_starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]) | (np.diff(label_codes) != 0)])
    counts = np.add.reduceat(sorted_rows[COUNT_COLUMN].to_numpy(), group_starts)
    distinct = to_single_batch(table.take(order.take(group_starts)))
    return distinct.set_column(distinct.schema.get_field_index(COUNT_COLUMN), COUNT_COLUMN, pa.array(counts))
