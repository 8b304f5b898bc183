"""Adds a decoded packet to its flow."""

import numpy as np

from idscore.jit.primitives import StructuredRecord, compile_helper, compile_inline
from idscore.meter.connection_state import infer_originator
from idscore.meter.dtypes import LINGERING, NONE, OPEN, RECORDED_SIZE_COUNT, SECOND, FlowTable
from idscore.meter.flow_table import (
    LINGER_TIMEOUT,
    FlowKey,
    end_flow,
    find_slot,
    get_queue_timeout,
    open_flow,
    requeue_flow,
)
from idscore.meter.payload_reassembly import store_payload
from idscore.meter.tcp_tracking import (
    compute_sequence_distance,
    is_acknowledgement,
    is_closed,
    is_new_connection,
    track_segment,
)
from idscore.records.protocol_constants import RST, SYN

TWO_WAY, ONE_WAY, DATAGRAM = 0, 1, 2
CORRUPT_TIMESTAMP_DISTANCE = 365 * 86_400 * SECOND
"""A single in-sequence segment this many microseconds from its connection has a corrupt timestamp."""


@compile_inline
def build_key(packet: StructuredRecord, sender: int, key_type: int, ports_or_id: int) -> FlowKey:
    """Return the table key of `packet`, with the addresses swapped if `sender` is 1.

    `key_type` is TWO_WAY, ONE_WAY or DATAGRAM. `ports_or_id` is both 16-bit ports, or the fragment ID.
    """
    tag = key_type << 48 | packet.version << 40 | packet.protocol << 32 | ports_or_id
    if sender:
        return packet.dst_high, packet.dst_low, packet.src_high, packet.src_low, tag
    return packet.src_high, packet.src_low, packet.dst_high, packet.dst_low, tag


@compile_inline
def compute_flow_key(packet: StructuredRecord) -> tuple[FlowKey, int]:
    """Return the flow key, which is equal for both directions, and the side (0 or 1) that sent `packet`."""
    source = packet.src_high, packet.src_low, packet.src_port
    sender = int(not packet.is_one_way and source > (packet.dst_high, packet.dst_low, packet.dst_port))
    ports = packet.dst_port << 16 | packet.src_port if sender else packet.src_port << 16 | packet.dst_port
    return build_key(packet, sender, ONE_WAY if packet.is_one_way else TWO_WAY, ports), sender


@compile_inline
def add_packet_to_flow(table: FlowTable, data: np.ndarray, packet: StructuredRecord) -> None:
    """Update the flow of `packet`, opening one if necessary. `packet.payload_offset` indexes `data`."""
    key, sender = compute_flow_key(packet)
    slot = _find_or_open_flow(table, key, packet, sender)
    flow, side, peer = table.flows[slot], table.sides[2 * slot + sender], table.sides[2 * slot + 1 - sender]

    if not packet.is_continuation:
        packet.stream_offset = side.payload_bytes
        is_retransmission = packet.has_sequence and track_segment(table, flow, side, packet)
        if packet.payload_length and not is_retransmission:
            _record_payload_size(flow, sender, packet.payload_length)
    if packet.captured_length and not packet.flags & RST:  # The payload of an RST is not stream data.
        offset = packet.stream_offset
        if packet.has_sequence:
            offset = compute_sequence_distance(side.base_seq, packet.seq + (packet.flags >> 1 & 1))
        store_payload(
            table,
            side,
            offset,
            data,
            packet.payload_offset,
            packet.captured_length,
            table.meter[0].payload_bytes,
        )
    count_packet(flow, side, packet)
    requeue_flow(table, slot, LINGERING if is_closed(side, peer) else OPEN)


@compile_inline
def _find_or_open_flow(table: FlowTable, key: FlowKey, packet: StructuredRecord, sender: int) -> int:
    """Return the flow slot for `packet`. A flow that timed out or whose ports are reused is ended first."""
    meter, slot, originator = table.meter[0], find_slot(table, key, packet.bucket), NONE
    if slot:
        flow = table.flows[slot]
        side, peer = table.sides[2 * slot + sender], table.sides[2 * slot + 1 - sender]
        flow.has_corrupt_time = (
            abs(packet.time - flow.end) > CORRUPT_TIMESTAMP_DISTANCE
            and not flow.has_corrupt_time
            and is_acknowledgement(peer, packet)
        )
        if flow.has_corrupt_time:
            packet.time = packet.first_time = flow.end
        is_new = is_timed_out(meter, flow, packet.time) or (
            packet.flags & SYN != 0 and not packet.is_continuation and is_new_connection(side, peer, packet)
        )
        if not is_new:
            if packet.time - flow.start < meter.active_timeout + (
                LINGER_TIMEOUT if flow.queue == LINGERING else 0
            ):
                return slot
            originator = infer_originator(flow, table.sides[2 * slot], table.sides[2 * slot + 1])
        end_flow(table, slot)
    slot = open_flow(table, key, packet, sender)
    table.flows[slot].originator = originator
    return slot


@compile_inline
def is_timed_out(meter: StructuredRecord, flow: StructuredRecord, timestamp: int) -> bool:
    """Return True if `timestamp` is more than a timeout after the end or before the start of `flow`."""
    return (
        timestamp - flow.end > get_queue_timeout(meter, flow.queue)
        or flow.start - timestamp > meter.idle_timeout
    )


@compile_inline
def count_packet(flow: StructuredRecord, side: StructuredRecord, packet: StructuredRecord) -> None:
    """Add `packet` to the counters and the time and size statistics of `flow` and its sending `side`."""
    if side.packets == 0:
        side.first_time = side.last_time = packet.first_time
    gap = max(0, packet.time - side.last_time, side.first_time - packet.first_time)
    side.gap_max = max(side.gap_max, gap)
    side.gap_squares += float(gap) * gap
    side.first_time, side.last_time = (
        min(side.first_time, packet.first_time),
        max(side.last_time, packet.time),
    )
    flow.start, flow.end = min(flow.start, packet.first_time), max(flow.end, packet.time)
    side.packets += packet.packet_count
    side.bytes += packet.ip_length
    side.payload_bytes += packet.payload_length
    length = float(packet.ip_length)
    if packet.is_reassembled:
        flow.fragments += packet.packet_count
        length /= packet.packet_count
    side.size_max = max(side.size_max, int(min(length, 2.0**31 - 1)))
    side.size_squares += length * packet.ip_length


@compile_helper
def _record_payload_size(flow: StructuredRecord, sender: int, size: int) -> None:
    if flow.size_count < RECORDED_SIZE_COUNT:
        flow.sizes[flow.size_count] = -size if sender else size
        flow.size_count += 1
    flow.turns += flow.last_payload_sender == 1 - sender
    flow.last_payload_sender = sender
