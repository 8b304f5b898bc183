"""A perfect hash table of n-gram keys. A look-up reads two small arrays and is branch-free.

Keys are hashed to buckets. Each bucket has a displacement that moves all its keys to free slots.
"""

import numba
import numpy as np

from idscore.jit.cache import compile_kernel

PerfectHashTable = tuple[np.ndarray, np.ndarray]
"""Each bucket's XOR displacement, and slots of key << 32 | value. Both lengths are powers of two."""
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIN_SLOTS, _SLOTS_PER_BUCKET = 1 << 14, 4


@numba.njit(inline="always")
def _hash_key(key: np.uint64, bucket_count: int, slot_count: int) -> tuple[np.uint64, np.uint64]:
    """Return the bucket and the home slot: the top bits of the hash, and the bits that follow them.

    No two 24-bit keys have the same top 26 hash bits.
    """
    scaled = (key * HASH_MULTIPLIER >> np.uint64(24)) * np.uint64(bucket_count)
    return scaled >> np.uint64(40), (scaled >> np.uint64(26)) & np.uint64(slot_count - 1)


@numba.njit(inline="always")
def look_up_key(key: np.uint64, displacements: np.ndarray, slots: np.ndarray) -> np.uint32:
    """Return the value of `key` in the table (`displacements`, `slots`), or 0 if it is absent."""
    bucket, home_slot = _hash_key(key, len(displacements), len(slots))
    entry = slots[home_slot ^ displacements[bucket]]
    return np.uint32(entry) * np.uint32(entry >> np.uint64(32) == key)


@compile_kernel
def _hash_keys(keys: np.ndarray, bucket_count: int, slot_count: int) -> np.ndarray:
    """Return the buckets and home slots of `keys`, with shape (2, keys)."""
    hashes = np.empty((2, len(keys)), np.uint32)
    for index in range(len(keys)):
        hashes[0, index], hashes[1, index] = _hash_key(keys[index], bucket_count, slot_count)
    return hashes


@compile_kernel
def _insert_entries(
    table: PerfectHashTable, entries: np.ndarray, buckets: np.ndarray, home_slots: np.ndarray
) -> bool:
    """Insert `entries`, which are grouped by bucket. Return False if a bucket has no valid displacement."""
    (displacements, slots), start = table, 0
    while start < len(entries):
        bucket, index = buckets[start], start
        while index < len(entries) and buckets[index] == bucket:
            if not slots[home_slots[index] ^ displacements[bucket]]:
                slots[home_slots[index] ^ displacements[bucket]] = entries[index]
                index += 1
                continue
            for inserted_index in range(start, index):
                slots[home_slots[inserted_index] ^ displacements[bucket]] = 0
            displacements[bucket], index = displacements[bucket] + 1, start
            if displacements[bucket] == len(slots):
                return False
        start = index
    return True


def build_hash_table(keys: np.ndarray, values: np.ndarray) -> PerfectHashTable:
    """Build a table from 24-bit `keys` and positive `values`. A repeated key gets its first value."""
    keys, first_indices = np.unique(keys.astype(np.uint64), return_index=True)
    entries, slot_count = keys << np.uint64(32) | values[first_indices].astype(np.uint64), _MIN_SLOTS
    while True:
        if slot_count > 1.25 * len(keys):
            table = np.zeros(slot_count // _SLOTS_PER_BUCKET, np.uint32), np.zeros(slot_count, np.uint64)
            buckets, home_slots = _hash_keys(keys, len(table[0]), slot_count)
            # The largest buckets have the fewest valid displacements, so they are inserted first.
            order = np.lexsort((buckets, -np.bincount(buckets)[buckets]))
            if _insert_entries(table, entries[order], buckets[order], home_slots[order]):
                return table
        slot_count *= 2
