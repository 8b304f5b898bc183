"""Features over each host's most recent flows, which reveal scans, floods and beacons.

A flow's window contains that flow and the flows that arrived before it, so training and live detection agree.
The features are fractions of a fixed number of flows, not rates, so they are independent of traffic volume.
"""

import numpy as np
import pyarrow as pa

from idscore.jit.primitives import compile_entry_point, compile_inline, read_u8
from idscore.records.arrow_conversion import (
    build_dictionary_array,
    build_finite_array,
    get_binary_buffers,
    to_float64,
)

WINDOW_SIZE = 32
"""The number of flows retained per host and role (source or destination)."""

MAX_WINDOW_COUNT = 65_536
"""The capacity of the set-associative table. A new window evicts the least recently used in its set."""

_MEASURES = ("flows", "distinct_peers", "distinct_ports", "same_peer", "same_port", "same_service", "failed")
HOST_COLUMNS = (
    *(f"host_{role}_{measure}" for role in ("src", "dst") for measure in _MEASURES),
    "host_src_interval_spread",
)

_WAY_COUNT = 8
_MEASURE_COUNT = len(_MEASURES)
# A window is one row: the flow count, three masks with a bit per ring buffer entry, and the ring buffers.
_COUNT, _LAST_OF_PEER, _LAST_OF_PORT, _FAILED, _SERVICES = range(5)
_TIMES = _SERVICES + WINDOW_SIZE
_PORT_BITS = 24
_MIN_INTERVAL_COUNT = 3
_FAILED_STATES = build_dictionary_array(np.zeros(0), ["S0", "REJ"]).dictionary


@compile_entry_point
def _hash_strings(offsets: np.ndarray, data: np.ndarray, output: np.ndarray) -> None:
    for row in range(len(output)):
        hash_value = np.uint64(0xCBF29CE484222325)
        for offset in range(offsets[row], offsets[row + 1]):
            hash_value = (hash_value ^ np.uint64(read_u8(data, offset))) * np.uint64(0x100000001B3)
        hash_value = (hash_value ^ (hash_value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        if offsets[row] < offsets[row + 1]:
            output[row] = (np.int64(hash_value >> np.uint64(3)) + 1) * 2


@compile_inline
def _find_or_evict_slot(
    keys: np.ndarray, last_used: np.ndarray, windows: np.ndarray, key: int, clock: int
) -> int:
    """Return the slot of `key`. If it is absent, reassign the least recently used slot of its set."""
    first_way = slot = (key >> 32) % (len(keys) // _WAY_COUNT) * _WAY_COUNT
    for way in range(first_way, first_way + _WAY_COUNT):
        if keys[way] == key:
            last_used[way] = clock
            return way
        if last_used[way] < last_used[slot]:
            slot = way
    keys[slot], last_used[slot] = key, clock
    windows[slot, :_SERVICES] = 0
    return slot


@compile_inline
def _count_set_bits(mask: int) -> int:
    mask -= (mask >> 1) & 0x55555555
    mask = (mask & 0x33333333) + ((mask >> 2) & 0x33333333)
    return (((mask + (mask >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24) & 0xFF


@compile_inline
def _add_flow(window: np.ndarray, service: int, timestamp: int, is_failed: bool, output: np.ndarray) -> int:
    """Add a flow to `window` and write _MEASURES to `output`. Return the mask of same-service flows."""
    ring_index = window[_COUNT] % WINDOW_SIZE
    window[_SERVICES + ring_index], window[_TIMES + ring_index] = service, timestamp
    window[_COUNT] += 1
    flow_count, bit = min(window[_COUNT], WINDOW_SIZE), 1 << ring_index
    same_peer = same_port = 0
    for other_index in range(WINDOW_SIZE):  # The full ring, so that the loop is vectorized.
        difference = window[_SERVICES + other_index] ^ service
        same_peer |= int(difference >> _PORT_BITS == 0) << other_index
        same_port |= int(difference & ((1 << _PORT_BITS) - 1) == 0) << other_index
    same_peer, same_port = same_peer & (1 << flow_count) - 1, same_port & (1 << flow_count) - 1
    window[_LAST_OF_PEER] = window[_LAST_OF_PEER] & ~same_peer | bit
    window[_LAST_OF_PORT] = window[_LAST_OF_PORT] & ~same_port | bit
    window[_FAILED] = window[_FAILED] & ~bit | bit * is_failed
    output[0] = flow_count
    output[1], output[2] = (
        _count_set_bits(window[_LAST_OF_PEER]) / flow_count,
        _count_set_bits(window[_LAST_OF_PORT]) / flow_count,
    )
    output[3], output[4] = _count_set_bits(same_peer) / flow_count, _count_set_bits(same_port) / flow_count
    output[5], output[6] = (
        _count_set_bits(same_peer & same_port) / flow_count,
        _count_set_bits(window[_FAILED]) / flow_count,
    )
    return same_peer & same_port


@compile_inline
def _compute_interarrival_cv(window: np.ndarray, service_mask: int) -> float:
    """Return the coefficient of variation of interarrival times in `service_mask`. A beacon's is near 0."""
    if _count_set_bits(service_mask) <= _MIN_INTERVAL_COUNT:
        return np.nan
    oldest_index = window[_COUNT] & (WINDOW_SIZE - 1)
    mask_by_age = (service_mask | service_mask << WINDOW_SIZE) >> oldest_index & (1 << WINDOW_SIZE) - 1
    previous_timestamp, interval_count, interval_sum, interval_square_sum = 0, -1, 0.0, 0.0
    while mask_by_age:
        age, mask_by_age = _count_set_bits((mask_by_age & -mask_by_age) - 1), mask_by_age & (mask_by_age - 1)
        timestamp = window[_TIMES + ((oldest_index + age) & (WINDOW_SIZE - 1))]
        interval = float(abs(timestamp - previous_timestamp)) if interval_count >= 0 else 0.0
        previous_timestamp, interval_count, interval_sum, interval_square_sum = (
            timestamp,
            interval_count + 1,
            interval_sum + interval,
            interval_square_sum + interval * interval,
        )
    return (
        np.sqrt(max(interval_square_sum * interval_count / (interval_sum * interval_sum) - 1, 0.0))
        if interval_sum
        else np.nan
    )


@compile_entry_point
def _update_windows(
    keys: np.ndarray,
    last_used: np.ndarray,
    windows: np.ndarray,
    clock: int,
    flows: np.ndarray,
    output: np.ndarray,
) -> None:
    """Add `flows` to the windows, and write their features to `output` (HOST_COLUMNS, rows).

    `flows` is (5, rows): source hash, destination hash, protocol and port, start time, failed.
    """
    for row in range(flows.shape[1]):
        flow = flows[:, row]
        if not (flow[0] and flow[1]):
            continue
        for role in range(2):
            window = windows[
                _find_or_evict_slot(keys, last_used, windows, flow[role] + role, clock + row + 1)
            ]
            service = flow[1 - role] >> _PORT_BITS << _PORT_BITS | flow[2]
            service_mask = _add_flow(
                window, service, flow[3], flow[4] != 0, output[role * _MEASURE_COUNT :, row]
            )
            if role == 0:
                output[-1, row] = _compute_interarrival_cv(window, service_mask)


def _hash_column(column: pa.Array) -> np.ndarray:
    """Return a positive, even hash of each string in `column`, or 0 for an empty or null string."""
    output = np.zeros(len(column), np.int64)
    _hash_strings(
        *get_binary_buffers(column if column.type == pa.string() else column.cast(pa.string())), output
    )
    return output


def _compute_failed_mask(columns: dict[str, pa.Array], row_count: int) -> np.ndarray:
    """Return the mask of flows that were unanswered or rejected, according to the available `columns`."""
    failed_mask = np.zeros(row_count, bool)
    if reply_column := next((name for name in ("dst_packets", "dst_bytes") if name in columns), None):
        failed_mask |= to_float64(columns[reply_column]) == 0
    if "state" in columns:
        failed_mask |= (_hash_column(columns["state"]) == _hash_column(_FAILED_STATES)[:, None]).any(axis=0)
    return failed_mask


class HostWindows:
    """The recent flows of each host in one stream, in at most `max_window_count` windows."""

    def __init__(self, max_window_count: int = MAX_WINDOW_COUNT) -> None:
        self._keys, self._last_used = (
            np.zeros(max_window_count, np.int64),
            np.zeros(max_window_count, np.int64),
        )
        self._windows = np.zeros((max_window_count, _TIMES + WINDOW_SIZE), np.int64)
        self._clock = 0

    def compute_features(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Add the next records to the windows, and return their HOST_COLUMNS.

        `columns` must contain src_ip, dst_ip and start.
        """
        row_count = len(columns["start"])

        def get_integer_column(name: str) -> np.ndarray:
            values = to_float64(columns[name]) if name in columns else np.zeros(row_count)
            return np.where(np.isnan(values), 0, values).astype(np.int64)

        host_hashes = [_hash_column(columns[name]) for name in ("src_ip", "dst_ip")]
        ports = (get_integer_column("protocol") & 0xFF) << 16 | get_integer_column("dst_port") & 0xFFFF
        flows = np.stack(
            [*host_hashes, ports, get_integer_column("start"), _compute_failed_mask(columns, row_count)]
        )
        values = np.full((len(HOST_COLUMNS), row_count), np.nan, np.float32)
        _update_windows(self._keys, self._last_used, self._windows, self._clock, flows, values)
        self._clock += row_count
        return {
            name: build_finite_array(row, np.float32) for name, row in zip(HOST_COLUMNS, values, strict=True)
        }

    def _get_filled_indices(self, slots: np.ndarray) -> np.ndarray:
        """Return the flat indices of the filled service entries of `slots`. Most hosts fill only a few."""
        sizes = np.minimum(self._windows[slots, _COUNT], WINDOW_SIZE)
        starts = slots * self._windows.shape[1] + _SERVICES
        return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())

    def take_snapshot(self) -> dict[str, np.ndarray]:
        """Return the occupied windows as named arrays. The names are part of the checkpoint format."""
        slots, flat_windows = np.flatnonzero(self._keys), self._windows.reshape(-1)
        filled_indices = self._get_filled_indices(slots)
        return {
            "slots": slots,
            "keys": self._keys[slots],
            "used": self._last_used[slots],
            "heads": self._windows[slots, :_SERVICES],
            "services": flat_windows[filled_indices],
            "times": flat_windows[WINDOW_SIZE:][filled_indices],
        }

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Replace the windows with those of `snapshot`, a result of `take_snapshot`."""
        slots, flat_windows = snapshot["slots"], self._windows.reshape(-1)
        self._keys[:] = self._last_used[:] = 0
        self._keys[slots], self._last_used[slots] = snapshot["keys"], snapshot["used"]
        self._windows[slots, :_SERVICES] = snapshot["heads"]
        filled_indices = self._get_filled_indices(slots)
        flat_windows[filled_indices], flat_windows[WINDOW_SIZE:][filled_indices] = (
            snapshot["services"],
            snapshot["times"],
        )
        self._clock = int(self._last_used.max())
