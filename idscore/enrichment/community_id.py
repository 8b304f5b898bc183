"""Community IDs (version 1, seed 0, base64), which identify a flow across Zeek, Suricata and Wireshark.

The specification is at github.com/corelight/community-id-spec. Parsing, SHA-1 and base64 are compiled here,
because one library call per row would cost more than metering the flow.
"""

import string

import numpy as np
import pyarrow as pa

from idscore.jit.primitives import (
    compile_entry_point,
    compile_helper,
    compile_inline,
    copy_bytes,
    read_be32,
    read_u8,
)
from idscore.records.arrow_conversion import get_binary_buffers, get_validity_mask, to_numpy
from idscore.records.ip_addresses import parse_address
from idscore.records.protocol_constants import ICMP, ICMP6, ICMP_COUNTERPART, SCTP, TCP, UDP

TUPLE_COLUMNS = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")

_VERSION_PREFIX = np.frombuffer(b"1:", np.uint8)
_BASE64_ALPHABET = np.frombuffer(
    f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/=".encode(), np.uint8
)
_ID_LENGTH = 30
_SHA1_INITIAL_STATE = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0], np.uint32)
_LANE_COUNT = 64
"""The number of rows hashed in parallel."""


def compute_community_ids(batch: pa.RecordBatch) -> pa.Array:
    """Return the Community ID of each row of `batch`, which must have TUPLE_COLUMNS.

    An ID is null if a required tuple field is null or an address is not an IP address.
    """
    row_count = batch.num_rows
    numeric_fields = [
        to_numpy(_cast_column(batch[name], pa.int32()), -1) for name in ("protocol", "src_port", "dst_port")
    ]
    src, dst = (_cast_column(batch[name], pa.string()) for name in ("src_ip", "dst_ip"))
    id_bytes, validity_mask = np.zeros((row_count, _ID_LENGTH), np.uint8), np.zeros(row_count, np.bool_)
    scratch = np.empty(96, np.uint8), np.zeros((80 + 85, _LANE_COUNT), np.uint32)
    _compute_ids(
        *get_binary_buffers(src),
        *get_binary_buffers(dst),
        np.array(numeric_fields, np.int32),
        id_bytes,
        validity_mask,
        *scratch,
    )
    validity_mask &= get_validity_mask(src) & get_validity_mask(dst)
    buffers = (
        np.packbits(validity_mask, bitorder="little"),
        np.arange(row_count + 1, dtype=np.int32) * _ID_LENGTH,
        id_bytes,
    )
    return pa.Array.from_buffers(pa.string(), row_count, [pa.py_buffer(buffer) for buffer in buffers])


def _cast_column(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast `column` only if its type differs, because a cast imports pyarrow.compute, which is slow."""
    return column if column.type == data_type else column.cast(data_type, safe=False)


@compile_entry_point
def _compute_ids(
    src_offsets: np.ndarray,
    src_data: np.ndarray,
    dst_offsets: np.ndarray,
    dst_data: np.ndarray,
    numeric_fields: np.ndarray,
    id_bytes: np.ndarray,
    validity_mask: np.ndarray,
    scratch: np.ndarray,
    words: np.ndarray,
) -> None:
    """Write each row's ID to `id_bytes` (rows, 30), and set `validity_mask` where it has one.

    `numeric_fields` is (3, rows): protocol, source port and destination port. `scratch` and `words` are work
    buffers.
    """
    src, dst, message = scratch[:16], scratch[16:32], scratch[32:]
    for first_row in range(0, len(validity_mask), _LANE_COUNT):
        rows = range(first_row, min(first_row + _LANE_COUNT, len(validity_mask)))
        for row in rows:
            address_width = parse_address(src_data[src_offsets[row] : src_offsets[row + 1]], src)
            if address_width and address_width == parse_address(
                dst_data[dst_offsets[row] : dst_offsets[row + 1]], dst
            ):
                message_length = _serialize_tuple(
                    message,
                    src,
                    dst,
                    address_width,
                    numeric_fields[0, row],
                    numeric_fields[1, row],
                    numeric_fields[2, row],
                )
                _load_block(message, message_length, words, row - first_row)
                validity_mask[row] = message_length > 0
        _compute_sha1(words)
        for row in rows:
            if validity_mask[row]:
                for i in range(21):
                    message[i] = words[i >> 2, row - first_row] >> (24 - 8 * (i & 3)) & 255 if i < 20 else 0
                _encode_id(message, id_bytes[row])


@compile_helper
def _serialize_tuple(
    message: np.ndarray,
    src: np.ndarray,
    dst: np.ndarray,
    address_width: int,
    protocol: int,
    src_port: int,
    dst_port: int,
) -> int:
    """Write the hash input to `message`, lower endpoint first. Return its length, or 0 if invalid."""
    has_ports, is_one_way = protocol in (ICMP, ICMP6, TCP, UDP, SCTP), False
    if protocol in (ICMP, ICMP6):
        counterpart = ICMP_COUNTERPART[int(protocol == ICMP6), src_port] if 0 <= src_port < 256 else -1
        is_one_way = counterpart < 0
        dst_port = dst_port if is_one_way else counterpart
    if not 0 <= protocol < 256 or (has_ports and not (0 <= src_port < 65536 and 0 <= dst_port < 65536)):
        return 0
    address_comparison = 0
    for i in range(address_width):
        address_comparison = address_comparison if address_comparison else read_u8(src, i) - read_u8(dst, i)
    if not is_one_way and (address_comparison > 0 or (address_comparison == 0 and src_port > dst_port)):
        src, dst, src_port, dst_port = dst, src, dst_port, src_port
    message[:] = 0
    copy_bytes(message, 2, src, 0, address_width)  # Bytes 0 and 1 are the seed.
    copy_bytes(message, 2 + address_width, dst, 0, address_width)
    offset = 2 + 2 * address_width
    message[offset] = protocol
    if not has_ports:
        return offset + 2
    for i in range(4):
        message[offset + 2 + i] = (src_port << 16 | dst_port) >> (24 - 8 * i) & 255
    return offset + 6


@compile_inline
def _load_block(block: np.ndarray, message_length: int, words: np.ndarray, lane: int) -> None:
    """Pad the message in the zero-filled `block` for SHA-1, and copy it to column `lane` of `words`."""
    block[message_length], block[62], block[63] = 0x80, message_length * 8 >> 8, message_length * 8 & 255
    for t in range(16):
        words[t, lane] = read_be32(block, 4 * t)


@compile_helper
def _compute_sha1(words: np.ndarray) -> None:
    """Replace the block in each column of `words` with its SHA-1 digest (FIPS 180-4).

    The loops over columns are vectorized. `t`, `b`, `c` and `d` are named as in the standard.
    """
    for t in range(16, 80):
        for i in range(_LANE_COUNT):
            words[t, i] = _rotate_left(
                words[t - 3, i] ^ words[t - 8, i] ^ words[t - 14, i] ^ words[t - 16, i], 1
            )
    # Each round produces one value. That value and the previous four form the working state.
    round_values = words[80:]
    for t in range(5):
        round_values[4 - t] = _SHA1_INITIAL_STATE[t] if t < 2 else _rotate_left(_SHA1_INITIAL_STATE[t], 2)
    for t in range(80):
        for i in range(_LANE_COUNT):
            b, c, d = (
                round_values[t + 3, i],
                _rotate_left(round_values[t + 2, i], 30),
                _rotate_left(round_values[t + 1, i], 30),
            )
            if t < 20:
                round_term = (b & c | ~b & d) + 0x5A827999
            elif 40 <= t < 60:
                round_term = (b & c | b & d | c & d) + 0x8F1BBCDC
            else:
                round_term = (b ^ c ^ d) + (0x6ED9EBA1 if t < 40 else 0xCA62C1D6)
            round_values[t + 5, i] = (
                _rotate_left(round_values[t + 4, i], 5)
                + round_term
                + _rotate_left(round_values[t, i], 30)
                + words[t, i]
            )
    for t in range(5):
        for i in range(_LANE_COUNT):
            words[t, i] = _SHA1_INITIAL_STATE[t] + (
                round_values[84 - t, i] if t < 2 else _rotate_left(round_values[84 - t, i], 30)
            )


@compile_inline
def _rotate_left(word: int, bit_count: int) -> int:
    return np.uint32(np.uint32(word << bit_count) | np.uint32(word) >> (32 - bit_count))  # type: ignore[return-value]


@compile_helper
def _encode_id(digest: np.ndarray, id_bytes: np.ndarray) -> None:
    id_bytes[0], id_bytes[1] = _VERSION_PREFIX[0], _VERSION_PREFIX[1]
    for group in range(7):
        bits = read_be32(digest, 3 * group) >> 8
        for i in range(4):
            id_bytes[2 + 4 * group + i] = _BASE64_ALPHABET[bits >> (18 - 6 * i) & 63]
    id_bytes[_ID_LENGTH - 1] = _BASE64_ALPHABET[64]


def add_community_ids(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return `batch` with a `community_id` column, unless it has one or lacks any of TUPLE_COLUMNS."""
    names = set(batch.schema.names)
    if "community_id" not in names and set(TUPLE_COLUMNS) <= names:
        return batch.append_column("community_id", compute_community_ids(batch))
    return batch
