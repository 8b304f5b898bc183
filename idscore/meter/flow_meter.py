"""Converts a stream of capture files into batches of flow records."""

import select
import time
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from idscore.api.flows import FlowSettings
from idscore.errors import InputError
from idscore.meter.dtypes import AT_HEADER, BAD_INTERFACE, BAD_LENGTH, FLOW, NEEDS_CAPACITY, PACKET, SIDE
from idscore.meter.flow_schema import BinaryBuffers, build_flow_batch, compute_offsets
from idscore.meter.flow_table_allocation import allocate_flow_table, grow_flow_table
from idscore.meter.flow_table_snapshot import restore_flow_table, snapshot_flow_table
from idscore.meter.kernels import (
    MAX_BATCH_FLOWS,
    PACKET_GROUP_SIZE,
    end_all_flows,
    meter_buffer,
    pack_blocks,
    pop_ended_flows,
)
from idscore.meter.pcap_headers import CaptureHeaderParser, CorruptCaptureError
from idscore.records.arrow_conversion import allocate_pooled_array
from idscore.records.ip_addresses import MAX_ADDRESS_LENGTH
from idscore.records.read_statistics import ReadStatistics

READ_BUFFER_BYTES = 1 << 20
"""Small enough that the bytes are still in the CPU cache when they are metered."""
FLUSH_INTERVAL_SECONDS = 0.25
"""The maximum time that ended flows wait for a larger batch when the input is a pipe."""

_SKIP_REASONS = {
    "without_ip": "packets without an IP header",
    "truncated_ip_header": "packets cut short inside their IP header",
    "unknown_link": "packets of an unsupported link type",
}


class FlowMeter:
    """Meters one stream. The flows and their order are independent of file and read boundaries."""

    def __init__(self, settings: FlowSettings, statistics: ReadStatistics) -> None:
        self._settings, self._statistics = settings, statistics
        self._table = allocate_flow_table(settings)
        self._packets = np.zeros(PACKET_GROUP_SIZE, PACKET)
        self._buffer = np.empty(READ_BUFFER_BYTES, np.uint8)

    def read(self, stream: BinaryIO, file_name: str) -> Iterator[pa.RecordBatch]:
        """Yield the flows that end in this file; the rest stay open. `file_name` is used in messages.

        If the file is malformed, yield the flows that ended before the error, then raise InputError.
        """
        try:
            yield from self._read_stream(stream, file_name)
        except InputError:
            yield from self._drain_ended_flows()
            raise
        finally:
            self._update_statistics(file_name)
        yield from self._drain_ended_flows()

    def finish(self) -> Iterator[pa.RecordBatch]:
        """End and yield every open flow, and reset the meter for another stream."""
        end_all_flows(self._table)
        yield from self._drain_ended_flows()
        self._table = allocate_flow_table(self._settings)

    def take_snapshot(self) -> dict[str, np.ndarray]:
        """Return the open flows as named arrays. Call this only between files."""
        if ended_flow_count := self._get_counter("ended_flows"):
            raise RuntimeError(
                f"cannot take a snapshot with ended_flows={ended_flow_count}, expected 0: "
                "exhaust the iterator of read() first"
            )
        return snapshot_flow_table(self._table)

    def restore(self, snapshot: dict[str, np.ndarray]) -> None:
        """Replace the open flows with those of `snapshot`, a result of `take_snapshot`."""
        self._table = restore_flow_table(self._settings, snapshot)

    def _read_stream(self, stream: BinaryIO, file_name: str) -> Iterator[pa.RecordBatch]:
        parser = CaptureHeaderParser()
        section = parser.section[0]
        # Unlike readinto, readinto1 returns the bytes available in a pipe without blocking for more.
        read_into = getattr(stream, "readinto1", None) or stream.readinto  # type: ignore[attr-defined]
        buffered_bytes = buffer_file_offset = 0
        deadline = time.monotonic() + FLUSH_INTERVAL_SECONDS
        while read_bytes := read_into(self._buffer.data[buffered_bytes:]):
            buffered_bytes += read_bytes
            is_short_read = buffered_bytes < len(self._buffer)
            if buffered_bytes >= section["record_length"]:
                try:
                    yield from self._meter_buffer(parser, buffered_bytes)
                except CorruptCaptureError as error:
                    file_offset = buffer_file_offset + section["offset"]
                    raise InputError(f"{file_name} is damaged at byte {file_offset:,}: {error}.") from None
                consumed_bytes = int(section["offset"])
                self._retain_remainder(
                    self._buffer[consumed_bytes:buffered_bytes], int(section["record_length"])
                )
                buffer_file_offset += consumed_bytes
                buffered_bytes -= consumed_bytes
                section["offset"] = 0
            if (
                is_short_read
                and self._get_counter("ended_flows")
                and not _is_readable_before(stream, deadline)
            ):
                self._update_statistics(file_name)
                yield from self._drain_ended_flows()
                deadline = time.monotonic() + FLUSH_INTERVAL_SECONDS
        if not parser.has_section:
            raise InputError(
                f"{file_name} {'ends inside its capture header' if buffered_bytes else 'is empty'}."
            )
        if buffered_bytes:
            self._statistics.packet_count += 1
            self._statistics.skipped["packets cut short by the end of their file"] += 1
            self._statistics.warn_once(
                f"{file_name} ends {buffered_bytes:,} bytes into the record at byte {buffer_file_offset:,}. "
                "The rest was read."
            )

    def _meter_buffer(self, parser: CaptureHeaderParser, buffered_bytes: int) -> Iterator[pa.RecordBatch]:
        """Meter the buffer up to its first incomplete record, whose size is left in `record_length`."""
        section = parser.section[0]
        while True:
            stop_reason = AT_HEADER
            if parser.has_section:
                stop_reason = meter_buffer(
                    self._table,
                    self._buffer,
                    buffered_bytes,
                    parser.section,
                    parser.interfaces,
                    self._packets,
                )
            if stop_reason == AT_HEADER:
                section["record_length"] = parser.parse_header(
                    self._buffer.data[section["offset"] : buffered_bytes]
                )
                if section["offset"] + section["record_length"] > buffered_bytes:
                    return
                section["offset"] += section["record_length"]
            elif stop_reason == NEEDS_CAPACITY:
                while self._get_counter("ended_flows") >= MAX_BATCH_FLOWS:
                    yield self._pop_batch()
                self._table = grow_flow_table(self._table)
            elif stop_reason == BAD_LENGTH:
                raise CorruptCaptureError(
                    f"a record's length, {section['record_length']:,} bytes, "
                    "is out of range or inconsistent with its contents"
                )
            elif stop_reason == BAD_INTERFACE:
                raise CorruptCaptureError("a packet's interface id is not defined in its section")
            else:
                return

    def _retain_remainder(self, remainder: np.ndarray, min_capacity: int) -> None:
        """Move `remainder` to the start of a buffer of at least `min_capacity` bytes."""
        if min_capacity > len(self._buffer):
            self._buffer = np.empty(min_capacity, np.uint8)
        self._buffer[: len(remainder)] = remainder

    def _drain_ended_flows(self) -> Iterator[pa.RecordBatch]:
        while self._get_counter("ended_flows"):
            yield self._pop_batch()

    def _pop_batch(self) -> pa.RecordBatch:
        row_count = min(self._get_counter("ended_flows"), MAX_BATCH_FLOWS)
        flows = allocate_pooled_array(row_count, FLOW)
        sides = allocate_pooled_array(2 * row_count, SIDE).reshape(2, row_count)
        address_data = np.empty((2, row_count * MAX_ADDRESS_LENGTH), np.uint8)
        address_offsets = np.zeros((2, row_count + 1), np.int32)
        pop_ended_flows(self._table, flows, sides, address_data, address_offsets)
        addresses = [
            (address_offsets[role], address_data[role, : address_offsets[role, -1]].copy())
            for role in range(2)
        ]
        return build_flow_batch(flows, sides, addresses, [self._pack_payloads(side) for side in sides])

    def _pack_payloads(self, side: np.ndarray) -> BinaryBuffers:
        offsets = compute_offsets(side["contiguous_length"], np.int64)
        packed = allocate_pooled_array(int(offsets[-1]), np.uint8)
        pack_blocks(self._table, side["block"].copy(), offsets, packed)
        return offsets.astype(np.int32), packed

    def _get_counter(self, counter_name: str) -> int:
        return int(self._table.meter[counter_name][0])

    def _pop_counter(self, counter_name: str) -> int:
        counter_value = self._get_counter(counter_name)
        self._table.meter[counter_name] = 0
        return counter_value

    def _update_statistics(self, file_name: str) -> None:
        if self._get_counter("unknown_link"):
            self._statistics.warn_once(
                f"{file_name} has packets of link type {self._get_counter('unknown_link_type')}, "
                "which is not supported."
            )
        self._statistics.packet_count += self._pop_counter("packets")
        for counter_name, reason in _SKIP_REASONS.items():
            if skipped_count := self._pop_counter(counter_name):
                self._statistics.skipped[reason] += skipped_count
        if self._pop_counter("evicted_flows"):
            self._statistics.warn_once(
                f"More than {self._settings.max_open_flows:,} flows were open at once (maxOpenFlows), "
                "so the oldest were ended early. No packet was dropped."
            )


def _is_readable_before(stream: BinaryIO, deadline: float) -> bool:
    """Return True if `stream` becomes readable before `deadline`, in `time.monotonic` seconds.

    Return False if `stream` does not support `select`, since its next read may block indefinitely.
    """
    timeout = deadline - time.monotonic()
    try:
        return timeout > 0 and bool(select.select([stream], [], [], timeout)[0])
    except OSError, TypeError, ValueError:
        return False
