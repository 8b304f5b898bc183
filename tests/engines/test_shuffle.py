import numpy as np
import pyarrow as pa

from idscore.engines import shuffle
from idscore.storage.router import Storage


def test_shuffle_assigns_each_key_to_exactly_one_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_BYTES", 20_000)
    rng, storage, spills, expected_values = np.random.default_rng(0), Storage(), [], []
    distinct_keys = rng.integers(2**64, size=700, dtype=np.uint64)
    for spill_index, row_count in enumerate([1, 900, 2000]):
        keys = np.sort(rng.choice(distinct_keys, row_count))
        rows = pa.record_batch(
            {"key": keys, "value": [f"{spill_index}-{index}" for index in range(row_count)]}
        )
        spills.append(shuffle.write_spill_file(storage, f"{tmp_path}/{spill_index}", rows, keys))
        expected_values += rows["value"].to_pylist()
    shards = [
        pa.concat_tables(shuffle.read_shard(storage, spills, buckets))
        for buckets in shuffle.plan_shards(spills)
    ]
    all_rows = pa.concat_tables(shards)
    assert len(shards) > 3
    assert sorted(all_rows["value"].to_pylist()) == sorted(expected_values)
    assert sum(len(shard["key"].unique()) for shard in shards) == len(all_rows["key"].unique())


def test_read_partitions_splits_oversized_bucket_in_key_order(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "SHARD_BYTES", 8000)
    rng, storage, spills, expected_keys = np.random.default_rng(0), Storage(), [], []
    # The leading 8 or 16 bits of most keys are zero.
    distinct_keys = rng.integers(2**64, size=9000, dtype=np.uint64) >> rng.choice([0, 8, 16], 9000).astype(
        "u8"
    )
    for spill_index in range(4):
        keys = np.sort(rng.choice(distinct_keys, 3000))
        expected_keys += keys.tolist()
        rows = pa.record_batch({"key": keys})
        spills.append(shuffle.write_spill_file(storage, f"{tmp_path}/{spill_index}", rows, keys))
    partitions = [
        partition
        for buckets in shuffle.plan_shards(spills)
        for partition in shuffle.read_partitions(storage, spills, buckets, "key")
    ]
    names = [f"{name}.parquet" for name, _ in partitions]
    assert names == sorted(set(names)) and max(name.count("-") for name in names) == 2
    assert max(table.nbytes for _, table in partitions) <= 16_000
    assert [key for _, table in partitions for key in sorted(table["key"].to_pylist())] == sorted(
        expected_keys
    )
