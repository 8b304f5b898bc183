"""Assigns IP fragments to flows. Only the first fragment of a datagram has ports.

Each datagram has a slot in the flow table, whose side 0 counts the fragments and reassembles their first
bytes. Once those bytes contain the headers, each fragment is forwarded to the flow on arrival, and side 1
counts what was forwarded. If the headers never arrive, the slot ends as a flow without ports.
"""

import numpy as np

from idscore.jit.primitives import StructuredRecord, compile_helper
from idscore.meter.dtypes import HEADER_RESERVE_BYTES, LINGERING, FlowTable
from idscore.meter.flow_table import (
    compute_bucket,
    end_flow,
    find_slot,
    is_forwarded_datagram,
    open_flow,
    requeue_flow,
)
from idscore.meter.flow_update import DATAGRAM, build_key, compute_flow_key, count_packet, is_timed_out
from idscore.meter.packet_decoder import AFTER_IP, decode_packet
from idscore.meter.payload_reassembly import get_block_offset, store_payload

MAX_FRAGMENT_DEPTH = 4
"""The maximum nesting depth of fragments inside fragmented tunnel packets."""


@compile_helper
def reassemble_fragment(table: FlowTable, data: np.ndarray, packet: StructuredRecord) -> int:
    """Buffer a fragment, and rewrite `packet` to represent all of its datagram that is not yet forwarded.

    The rewritten payload is in `table.blocks`. Return the datagram's slot, or 0 while its headers are
    missing.
    """
    slot = 0
    packet.is_reassembled = True
    for depth in range(MAX_FRAGMENT_DEPTH):
        is_first_truncated = (
            packet.fragment_offset == 0 and packet.captured_length < packet.payload_length and depth == 0
        )
        slot = _add_fragment(table, data, packet)
        received, forwarded = table.sides[2 * slot], table.sides[2 * slot + 1]
        if received.contiguous_length == 0:
            return 0
        data, offset = table.blocks, get_block_offset(table, received.block)
        packet.ip_length = received.bytes
        decode_packet(
            data,
            offset,
            offset + received.contiguous_length,
            offset + max(received.contiguous_length, received.payload_bytes),
            AFTER_IP,
            packet,
        )
        if packet.is_truncated and not (
            is_first_truncated or forwarded.packets or received.contiguous_length >= HEADER_RESERVE_BYTES
        ):
            return 0
        packet.is_continuation = forwarded.packets > 0
        packet.first_time = packet.time if packet.is_continuation else table.flows[slot].start
        packet.stream_offset = forwarded.base_seq
        packet.packet_count = received.packets - forwarded.packets
        packet.ip_length = max(0, packet.ip_length - forwarded.bytes)
        packet.payload_length = max(0, packet.payload_length - forwarded.payload_bytes)
        forwarded.packets += packet.packet_count
        forwarded.bytes += packet.ip_length
        forwarded.payload_bytes += packet.payload_length
        if not packet.is_fragment:
            break
    packet.is_fragment, packet.bucket = False, compute_bucket(table, compute_flow_key(packet)[0])
    return slot


@compile_helper
def _add_fragment(table: FlowTable, data: np.ndarray, packet: StructuredRecord) -> int:
    """Store the fragment in its datagram's slot, opening one if necessary, and return the slot."""
    meter = table.meter[0]
    key = build_key(packet, 0, DATAGRAM, packet.fragment_id)
    slot = find_slot(table, key, compute_bucket(table, key))
    if slot:
        reuses_id = (
            packet.fragment_offset == 0 and not packet.is_continuation and is_forwarded_datagram(table, slot)
        )
        flow = table.flows[slot]
        if (
            reuses_id
            or is_timed_out(meter, flow, packet.time)
            or packet.time - flow.start > meter.active_timeout
        ):
            end_flow(table, slot)
            slot = 0
    if not slot:
        slot = open_flow(table, key, packet, 0)
    side = table.sides[2 * slot]
    store_payload(
        table,
        side,
        packet.fragment_offset,
        data,
        packet.payload_offset,
        packet.captured_length,
        meter.block_size,
    )
    count_packet(table.flows[slot], side, packet)
    requeue_flow(table, slot, LINGERING)
    return slot
