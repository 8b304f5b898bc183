"""Reads a system-call trace, a file with a single line of call numbers, as one record.

A trace must match a strict format, so that a corrupt table is never detected as one.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from idscore.errors import InputError
from idscore.ingest.host.trace_batching import CALL_COUNT
from idscore.ingest.tables.layouts import load_catalogue
from idscore.records.arrow_conversion import build_binary_array, from_column_dict, from_numpy, to_string_array
from idscore.records.schema import LABEL, TOKENS

_TRACE_PATTERN = re.compile(rb"\s*+(?:\d{1,5}+[ \t]++){7,}+(?:\d{1,5}+)?\s*+")


def is_trace(first_block: bytes) -> bool:
    """Return True if `first_block` is a single line of whitespace-separated system-call numbers."""
    return bool(_TRACE_PATTERN.fullmatch(first_block))


@lru_cache(256)
def _get_directory_label(directory: str) -> pa.Array:
    """Return a one-element array with the label that `traceLabels` assigns to `directory`, or null."""
    for pattern, label_template in load_catalogue().trace_labels.items():
        if match := re.search(f"(?:^|/){pattern}$", directory):
            return to_string_array([match.expand(label_template)])
    return to_string_array([None])


def read_trace(first_block: bytes, remaining_blocks: Iterator[bytes], url: str) -> pa.RecordBatch:
    """Return the trace in `first_block` as one record. Raise InputError if more data follows."""
    if any(block.strip() for block in remaining_blocks):
        raise InputError(f"{url}: starts as a system-call trace, but has more than one line")
    calls = np.fromstring(first_block, "<u4", sep=" ")
    return from_column_dict(
        {
            TOKENS: build_binary_array(np.array([0, calls.nbytes]), calls),
            CALL_COUNT: from_numpy(np.array([len(calls)], np.float64)),
            "distinct_calls": from_numpy(np.array([np.count_nonzero(np.bincount(calls)) / len(calls)])),
            LABEL: _get_directory_label(url.rpartition("/")[0]),
        }
    )
