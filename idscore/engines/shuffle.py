"""A shuffle of rows by a 64-bit key, through the store.

A map task writes a chunk of rows, sorted by key, as one spill file of buckets. A reduce task reads one range
of buckets (a shard) from every spill file. Shard boundaries depend only on bucket sizes, so they are the same
on every engine. A bucket that is too large for memory is spilled again, by the next bits of its keys.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from idscore.storage.router import Storage

BUCKET_BITS = 8
BUCKET_COUNT = 1 << BUCKET_BITS
SHARD_BYTES = 64 << 20
SCRATCH_DIRECTORY = "spill"
"""The subdirectory of a build attempt for temporary files that its steps exchange."""


@dataclass(frozen=True)
class SpillFile:
    """The URL and index of a file of serialized record batches, one for each non-empty bucket."""

    url: str
    schema: pa.Schema
    offsets: np.ndarray
    """Byte offsets, of shape (BUCKET_COUNT + 1,). Bucket b spans offsets[b]:offsets[b + 1]."""


def write_spill_file(storage: Storage, url: str, rows: pa.RecordBatch, keys: np.ndarray) -> SpillFile:
    """Write `rows` to `url`, in buckets by the top bits of `keys`.

    `keys` are the rows' uint64 keys in ascending order. No column may be dictionary-encoded.
    """
    bucket_indices = keys >> np.uint64(64 - BUCKET_BITS)
    row_offsets = np.searchsorted(bucket_indices, np.arange(BUCKET_COUNT + 1, dtype=np.uint64))
    buckets = [rows[start:stop].serialize() if stop > start else b"" for start, stop in pairwise(row_offsets)]
    storage.write(url, b"".join(buckets))
    return SpillFile(url, rows.schema, np.cumsum([0, *map(len, buckets)]))


def plan_shards(spills: Sequence[SpillFile]) -> list[range]:
    """Return the non-empty ranges of buckets, each with about SHARD_BYTES in `spills`."""
    bucket_sizes = sum((np.diff(spill.offsets) for spill in spills), np.zeros(BUCKET_COUNT, np.int64))
    shard_indices = (np.cumsum(bucket_sizes) - bucket_sizes) // SHARD_BYTES
    starts = np.flatnonzero(np.diff(shard_indices, prepend=-1)).tolist()
    return [
        range(start, stop)
        for start, stop in pairwise([*starts, BUCKET_COUNT])
        if bucket_sizes[start:stop].any()
    ]


def deserialize_batches(data: bytes, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Return the record batches in `data`, a concatenation of Arrow IPC messages."""
    return (pa.ipc.read_record_batch(message, schema) for message in pa.ipc.MessageReader.open_stream(data))


def read_shard(storage: Storage, spills: Sequence[SpillFile], buckets: range) -> Iterator[pa.Table]:
    """Yield the rows in `buckets`, as one table for each spill file that has any."""
    for spill in spills:
        start, stop = int(spill.offsets[buckets.start]), int(spill.offsets[buckets.stop])
        if stop > start:
            yield pa.Table.from_batches(
                deserialize_batches(storage.read(spill.url, start, stop - start), spill.schema)
            )


def read_partitions(
    storage: Storage,
    spills: Sequence[SpillFile],
    buckets: range,
    key_column: str,
    used_bits: int = BUCKET_BITS,
) -> Iterator[tuple[str, pa.Table]]:
    """Yield (name, rows) for partitions of the shard `buckets` that fit in memory.

    Partitions are in key order, and their names sort in that order. `used_bits` is the number of leading key
    bits that determine a bucket of `spills`.
    """
    name = f"{buckets.start:03}"
    shard_bytes = sum(int(spill.offsets[buckets.stop] - spill.offsets[buckets.start]) for spill in spills)
    if shard_bytes <= 2 * SHARD_BYTES or used_bits == 64:
        yield name, pa.concat_tables(read_shard(storage, spills, buckets))
    elif len(buckets) > 1:
        for bucket in buckets:
            if any(spill.offsets[bucket + 1] > spill.offsets[bucket] for spill in spills):
                yield from read_partitions(storage, spills, range(bucket, bucket + 1), key_column, used_bits)
    else:
        nested_spills: list[SpillFile] = []
        for table in _coalesce_tables(read_shard(storage, spills, buckets)):
            (rows,) = table.sort_by(key_column).combine_chunks().to_batches()
            url = f"{spills[0].url}-{name}-{len(nested_spills)}"
            shifted_keys = rows[key_column].to_numpy() << np.uint64(used_bits)
            nested_spills.append(write_spill_file(storage, url, rows, shifted_keys))
        for shard in plan_shards(nested_spills):
            partitions = read_partitions(storage, nested_spills, shard, key_column, used_bits + BUCKET_BITS)
            for nested_name, table in partitions:
                yield f"{name}-{nested_name}", table


def _coalesce_tables(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate consecutive `tables` until each result, except the last, has SHARD_BYTES or more."""
    for first_table in tables:
        buffered_tables, buffered_bytes = [first_table], first_table.nbytes
        while buffered_bytes < SHARD_BYTES and (table := next(tables, None)) is not None:
            buffered_tables.append(table)
            buffered_bytes += table.nbytes
        yield pa.concat_tables(buffered_tables)
