"""The columns of a flow record, each defined together with its computation.

src is the originator of the flow. Sizes are bytes on the wire, regardless of the snap length, and durations
are seconds. No value is null: a value that does not apply is 0. No feature depends on an address, on the
source port or on the time of day.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from idscore.meter.dtypes import RECORDED_SIZE_COUNT, SECOND
from idscore.records.arrow_conversion import allocate_pooled_array
from idscore.records.schema import FLOW_PAYLOADS, IDENTIFIERS

CONNECTION_STATES = (
    "OTH",
    "S0",
    "S1",
    "S2",
    "S3",
    "SF",
    "SH",
    "SHR",
    "REJ",
    "RSTO",
    "RSTR",
    "RSTOS0",
    "RSTRH",
)
"""Zeek's conn_state names."""
ROLES = ("src", "dst")

_INT64, _INT32, _FLOAT32 = pa.int64(), pa.int32(), pa.float32()

_SIDE_COLUMNS: dict[str, tuple[pa.DataType, Callable[[np.ndarray], np.ndarray]]] = {
    # IP packets sent, including retransmissions. Each fragment counts as one.
    "packets": (_INT64, lambda side: side["packets"]),
    # The sum of their IP lengths, headers included.
    "bytes": (_INT64, lambda side: side["bytes"]),
    # The bytes after the transport header.
    "payload_bytes": (_INT64, lambda side: side["payload_bytes"]),
    # The mean, population standard deviation and maximum of the IP lengths.
    "size_mean": (_FLOAT32, lambda side: _compute_mean(side["bytes"], side["packets"])),
    "size_std": (_FLOAT32, lambda side: _compute_std(side["bytes"], side["size_squares"], side["packets"])),
    "size_max": (_INT32, lambda side: side["size_max"]),
    # The same statistics of inter-arrival times. A timestamp between two earlier ones gives a gap of 0.
    "gap_mean": (_FLOAT32, lambda side: _compute_mean(_compute_duration(side), side["packets"] - 1) / SECOND),
    "gap_std": (
        _FLOAT32,
        lambda side: _compute_std(_compute_duration(side), side["gap_squares"], side["packets"] - 1) / SECOND,
    ),
    "gap_max": (_FLOAT32, lambda side: side["gap_max"] / SECOND),
    # TCP segments that had the flag set.
    "syn": (_INT32, lambda side: side["syn"]),
    "fin": (_INT32, lambda side: side["fin"]),
    "rst": (_INT32, lambda side: side["rst"]),
    "psh": (_INT32, lambda side: side["psh"]),
    # The unscaled window field of the side's first SYN, or of its first segment if it sent no SYN.
    "window": (_INT32, lambda side: side["window"]),
    # Segments that start before the end of an earlier one (retransmitted or reordered), except keep-alives.
    "retransmissions": (_INT32, lambda side: side["retransmissions"]),
}

_FLOW_COLUMNS: dict[str, tuple[pa.DataType, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]]] = {
    # For ICMP, the type. 0 for a protocol without ports.
    "src_port": (IDENTIFIERS["src_port"], lambda flow, src, dst: src["port"]),
    # For ICMP, the type used in the opposite direction or, if there is none, the code.
    "dst_port": (_INT32, lambda flow, src, dst: dst["port"]),
    # The IANA protocol number after the IP header and its extension headers.
    "protocol": (_INT32, lambda flow, src, dst: flow["protocol"]),
    # The earliest and latest packet timestamps, and their difference.
    "start": (IDENTIFIERS["start"], lambda flow, src, dst: flow["start"]),
    "end": (IDENTIFIERS["end"], lambda flow, src, dst: flow["end"]),
    "duration": (pa.float64(), lambda flow, src, dst: (flow["end"] - flow["start"]) / SECOND),
    # The time from src's first packet to dst's first packet, or 0 if dst's was not later.
    "reply_delay": (
        _FLOAT32,
        lambda flow, src, dst: (
            np.maximum(dst["first_time"] - src["first_time"], 0) * (src["packets"] > 0) / SECOND
        ),
    ),
    # The number of times that the sender of new payload changed.
    "turns": (_INT32, lambda flow, src, dst: flow["turns"]),
    # The number of IP fragments, and of segments with the URG flag, in both directions.
    "fragments": (_INT32, lambda flow, src, dst: flow["fragments"]),
    "urgent": (_INT32, lambda flow, src, dst: flow["urgent"]),
}

_SIZE_COLUMNS = [f"size_{position}" for position in range(1, RECORDED_SIZE_COUNT + 1)]
"""Payload sizes of the first packets with new payload: positive from src, negative from dst."""

_COLUMN_TYPES = {
    **{f"{role}_ip": IDENTIFIERS[f"{role}_ip"] for role in ROLES},
    **{name: data_type for name, (data_type, _) in _FLOW_COLUMNS.items()},
    "state": pa.string(),
    **{f"{role}_{name}": data_type for name, (data_type, _) in _SIDE_COLUMNS.items() for role in ROLES},
    **dict.fromkeys(_SIZE_COLUMNS, _INT32),
    # Each direction's payload prefix, up to the first byte missing from the capture. TCP is reassembled.
    **dict.fromkeys(FLOW_PAYLOADS, pa.binary()),
}
FLOW_SCHEMA = pa.schema(
    {name: _COLUMN_TYPES[name] for name in ("src_ip", "src_port", "dst_ip", "dst_port", *_COLUMN_TYPES)}
)

_STATE_NAME_BYTES = np.array(CONNECTION_STATES, "S").view(np.uint8).reshape(len(CONNECTION_STATES), -1)
_STATE_NAME_LENGTHS = np.array([len(state) for state in CONNECTION_STATES])

BinaryBuffers = tuple[np.ndarray, np.ndarray]
"""The offsets and data buffers of an Arrow binary or string array."""


def build_flow_batch(
    flows: np.ndarray, sides: np.ndarray, addresses: list[BinaryBuffers], payloads: list[BinaryBuffers]
) -> pa.RecordBatch:
    """Return ended flows as a record batch with FLOW_SCHEMA.

    `flows` is (rows,) of FLOW and `sides` is (2, rows) of SIDE. `sides`, `addresses` and `payloads` each have
    the src entry first and the dst entry second.
    """
    state_bytes = _STATE_NAME_BYTES.take(flows["state"], axis=0).ravel()
    buffers: dict[str, Sequence[np.ndarray]] = {
        "state": (
            compute_offsets(_STATE_NAME_LENGTHS.take(flows["state"])),
            state_bytes.compress(state_bytes > 0),
        )
    }

    def store_column(name: str, values: np.ndarray) -> None:
        buffers[name] = [column := allocate_pooled_array(len(flows), _get_storage_dtype(_COLUMN_TYPES[name]))]
        column[:] = values

    for name, (_, compute_flow_column) in _FLOW_COLUMNS.items():
        store_column(name, compute_flow_column(flows, *sides))
    for name, sizes in zip(_SIZE_COLUMNS, flows["sizes"].T, strict=True):
        store_column(name, sizes)
    for role, side, address, payload in zip(ROLES, sides, addresses, payloads, strict=True):
        buffers |= {f"{role}_ip": address, f"{role}_payload": payload}
        for name, (_, compute_side_column) in _SIDE_COLUMNS.items():
            store_column(f"{role}_{name}", compute_side_column(side))
    arrays = [
        pa.Array.from_buffers(field.type, len(flows), [None, *map(pa.py_buffer, buffers[field.name])])
        for field in FLOW_SCHEMA
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=FLOW_SCHEMA)


def compute_offsets(lengths: np.ndarray, dtype: type = np.int32) -> np.ndarray:
    """Return the `len(lengths) + 1` offsets of consecutive values with these `lengths`."""
    offsets: np.ndarray = np.zeros(len(lengths) + 1, dtype)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _get_storage_dtype(data_type: pa.DataType) -> str:
    return f"{'f' if pa.types.is_floating(data_type) else 'i'}{data_type.byte_width}"


def _compute_duration(side: np.ndarray) -> np.ndarray:
    return side["last_time"] - side["first_time"]


def _compute_mean(total: np.ndarray, sample_count: np.ndarray) -> np.ndarray:
    return total / np.maximum(sample_count, 1)


def _compute_std(total: np.ndarray, square_sum: np.ndarray, sample_count: np.ndarray) -> np.ndarray:
    return np.sqrt(
        np.maximum(_compute_mean(square_sum, sample_count) - _compute_mean(total, sample_count) ** 2, 0)
    )
