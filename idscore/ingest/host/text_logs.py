"""Reads a text log as one record per line, with timestamps, hosts and other identifiers removed.

A log must match a strict format, so that a corrupt table or prose is never detected as one.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.records.arrow_conversion import (
    build_binary_array,
    from_column_dict,
    from_numpy,
    get_binary_buffers,
    to_boolean_mask,
    to_float64,
)
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import SOURCE_LINE, TOKENS

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_TIME = r"\d\d:\d\d:\d\d(?:\.\d+)?"
_ISO_TIMESTAMP = rf"\d{{4}}-\d\d-\d\dT{_TIME}(?:Z|[-+]\d\d:?\d\d)?"

# For each log format: the line prefix, which is removed, and the pattern that must follow it.
_LOG_FORMATS = {
    "syslog": (rf"(?:<\d+>)?{_MONTH} +\d\d? {_TIME} [\w.:-]+ ", r"\S"),
    "syslog with ISO times": (rf"(?:<\d+>)?{_ISO_TIMESTAMP} [\w.:-]+ ", r"\S+:(?:\s|$)"),
    "RFC 5424 syslog": (rf"<\d+>1 (?:{_ISO_TIMESTAMP}|-) \S+ ", r"\S"),
    "web access": (rf"[\w.:-]+,? (?:\S+ ){{2,5}}\[\d\d/{_MONTH}/\d{{4}}:{_TIME} [-+]\d{{4}}\] ", '"'),
    "Apache errors": (rf"\[{_WEEKDAY} {_MONTH} +\d\d? {_TIME} \d{{4}}\] ", r"\["),
    "nginx errors": (rf"\d{{4}}/\d\d/\d\d {_TIME} ", r"\[[a-z]+\] \d+#"),
}
_LINE_PATTERN = "^(?:{})".format("|".join(prefix + message for prefix, message in _LOG_FORMATS.values()))
_PREFIX_PATTERN = "^(?:{})".format("|".join(prefix for prefix, _ in _LOG_FORMATS.values()))

# Each match is replaced by the single token 0. The tokenizer masks any other token that has a digit.
_IDENTIFIER_PATTERNS = (
    rf"\b(?:{_WEEKDAY},? +)?(?:\d\d?[ /-])?{_MONTH}[ /-]+\d+",
    r"\b[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b",
    r"\b[[:xdigit:]]{8,}\b",
    r"\b[[:xdigit:]]{1,4}(?::[[:xdigit:]]{0,4}){2,}(?:\.\d+)*",
    r"\B::[[:xdigit:]][[:xdigit:]:]*(?:\.\d+)*",
    r"\bSHA256:\S+",
    r"[\w.+-]+@[\w.-]+",
    r"://[\w.-]+",
    r"\brhost=\S+",
    r"\b(?:[\w-]+\.){2,}[a-zA-Z]{2,}\b",
    r"\b\d+(?:\.\d+)+",
)
_HTTP_STATUS_PATTERN = r'^"(?:[^"\\]|\\.)*" (?P<status>\d\d\d) '
_SNIFFED_LINES, _SNIFFED_BYTES, _MIN_RECOGNIZED_FRACTION = 200, 1 << 16, 0.8


def is_text_log(first_block: bytes) -> bool:
    """Return True if the first line and most sampled lines match a log format. A table header does not."""
    lines = islice(filter(bytes.strip, first_block[:_SNIFFED_BYTES].splitlines()), _SNIFFED_LINES)
    is_recognized = [bool(re.match(_LINE_PATTERN.encode(), line[:1024])) for line in lines]
    return any(is_recognized[:1]) and sum(is_recognized) >= _MIN_RECOGNIZED_FRACTION * len(is_recognized)


def _split_lines(block: bytes) -> pa.Array:
    """Return the lines of `block` as strings, without surrounding whitespace."""
    block = block.replace(b"\r\n", b"\n") if b"\n" in block else block.replace(b"\r", b"\n")
    offsets = np.array([0, len(block) - block.endswith(b"\n")])
    block_string = build_binary_array(offsets, np.frombuffer(block, np.uint8)).cast(pa.string())
    return pc.ascii_trim_whitespace(pc.split_pattern(block_string, "\n").flatten())


def _build_records(lines: pa.Array) -> pa.RecordBatch:
    from idscore.ingest.host.tokenizer import hash_tokens

    messages = pc.replace_substring_regex(lines, _PREFIX_PATTERN, "")
    http_statuses = pc.extract_regex(messages, _HTTP_STATUS_PATTERN).flatten()[0].cast(pa.float64())
    masked_messages = pc.replace_substring_regex(messages, "|".join(_IDENTIFIER_PATTERNS), " 0 ")
    token_offsets, hashes, distinct_counts = hash_tokens(*get_binary_buffers(masked_messages))
    token_counts = np.diff(token_offsets).astype(np.float64)
    return from_column_dict(
        {
            TOKENS: build_binary_array(token_offsets * hashes.itemsize, hashes.astype("<u4")),
            "word_count": from_numpy(token_counts),
            "distinct_words": from_numpy(distinct_counts / np.maximum(token_counts, 1)),
            "http_status": from_numpy(np.nan_to_num(to_float64(http_statuses))),
        }
    )


def read_text_log(blocks: Iterable[bytes], url: str, statistics: ReadStatistics) -> Iterator[pa.RecordBatch]:
    """Yield one record per non-empty line. Each of `blocks` must consist of complete UTF-8 lines."""
    unrecognized_count, line_offset = 0, 0
    for lines in map(_split_lines, blocks):
        is_non_empty = to_boolean_mask(pc.binary_length(lines))
        line_numbers = line_offset + 1 + np.flatnonzero(is_non_empty)
        line_offset += len(lines)
        if not is_non_empty.all():
            statistics.skipped["empty lines"] += int((~is_non_empty).sum())
            lines = lines.filter(from_numpy(is_non_empty))
        if len(lines):
            unrecognized_count += pc.match_substring_regex(lines, _LINE_PATTERN).false_count
            yield _build_records(lines).append_column(SOURCE_LINE, from_numpy(line_numbers))
    if unrecognized_count:
        statistics.warnings.append(
            f"{url}: {unrecognized_count:,} lines match no known log format. Each is still a record"
        )
