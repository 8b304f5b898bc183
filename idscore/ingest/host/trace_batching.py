"""Concatenates system-call traces, which are one record per file, into larger batches."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from idscore.errors import InputError
from idscore.records.schema import TOKENS

CALL_COUNT = "call_count"
_MAX_BATCH_ROWS, _MAX_BATCH_BYTES = 4096, 8 << 20


def batch_traces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Concatenate consecutive traces. Other batches are yielded immediately, so a pipe is not delayed."""
    buffered_traces: list[pa.RecordBatch] = []
    buffered_bytes = 0
    try:
        for batch in batches:
            is_trace = TOKENS in (names := batch.schema.names) and CALL_COUNT in names and len(batch) == 1
            if buffered_traces and not (
                is_trace
                and batch.schema == buffered_traces[0].schema
                and len(buffered_traces) < _MAX_BATCH_ROWS
                and buffered_bytes < _MAX_BATCH_BYTES
            ):
                yield pa.concat_batches(buffered_traces)
                buffered_traces, buffered_bytes = [], 0
            if is_trace:
                buffered_traces.append(batch)
                buffered_bytes += batch.get_total_buffer_size()
            else:
                yield batch
    except InputError:
        # Flush the traces that precede the invalid file.
        if buffered_traces:
            yield pa.concat_batches(buffered_traces)
        raise
    if buffered_traces:
        yield pa.concat_batches(buffered_traces)
