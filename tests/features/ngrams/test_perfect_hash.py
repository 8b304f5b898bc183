import numba
import numpy as np
import pytest

from idscore.features.ngrams.perfect_hash import HASH_MULTIPLIER, build_hash_table, look_up_key

KEYS = np.arange(1 << 24, dtype=np.uint64)


@numba.njit
def look_up_keys(keys, table):
    return np.array([look_up_key(key, table[0], table[1]) for key in keys])


@pytest.mark.parametrize(
    "select_keys",
    [
        lambda rng: KEYS[:0],
        lambda rng: KEYS[:13_000],
        lambda rng: KEYS[::4096],
        lambda rng: rng.choice(KEYS, 262_144, replace=False),
        lambda rng: KEYS[KEYS * HASH_MULTIPLIER >> np.uint64(54) == 0],
    ],
    ids=["empty", "consecutive", "strided", "maximum size", "colliding buckets"],
)
def test_look_up_returns_values_of_inserted_keys_and_zero_for_others(select_keys):
    rng = np.random.default_rng(0)
    keys = select_keys(rng)
    table = build_hash_table(np.r_[keys, keys[:3]], 1 + np.arange(len(keys) + len(keys[:3])))
    absent_keys = np.setdiff1d(np.r_[KEYS[:2], rng.choice(KEYS, 100_000)], keys)
    assert look_up_keys(keys, table).tolist() == list(range(1, len(keys) + 1))
    assert not look_up_keys(absent_keys, table).any()
