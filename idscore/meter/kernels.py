"""The meter's compiled entry points. Python calls them per buffer or per batch, never per packet."""

import numpy as np

from idscore.jit.primitives import (
    StructuredRecord,
    compile_entry_point,
    compile_inline,
    copy_bytes,
    prefetch_bytes,
)
from idscore.meter.connection_state import compute_connection_state, infer_originator
from idscore.meter.dtypes import (
    ENDED,
    FIRST_SLOT,
    NEEDS_CAPACITY,
    PACKET_FOUND,
    RECORDED_SIZE_COUNT,
    FlowTable,
)
from idscore.meter.flow_table import (
    advance_clock,
    compute_bucket,
    end_flow,
    find_oldest_slot,
    insert_flow,
    is_forwarded_datagram,
    prefetch_flow,
    release_slot,
)
from idscore.meter.flow_update import add_packet_to_flow, compute_flow_key
from idscore.meter.ip_reassembly import MAX_FRAGMENT_DEPTH, reassemble_fragment
from idscore.meter.link_layer import UNKNOWN_LINK, parse_link_header
from idscore.meter.packet_decoder import TRUNCATED_IP_HEADER, WITHOUT_IP, decode_packet
from idscore.meter.payload_reassembly import get_block_offset
from idscore.meter.pcap_records import read_next_packet
from idscore.records.ip_addresses import format_address

MAX_BATCH_FLOWS = 32_000
PACKET_GROUP_SIZE = 32
GROUP_HEADROOM = 2 * (MAX_FRAGMENT_DEPTH + 1) * PACKET_GROUP_SIZE
"""An upper bound on the slots, and on the blocks, that one packet group allocates."""


@compile_entry_point
def meter_buffer(
    table: FlowTable,
    data: np.ndarray,
    data_length: int,
    sections: np.ndarray,
    interfaces: np.ndarray,
    packets: np.ndarray,
) -> int:
    """Meter the records in `data[sections[0].offset : data_length]`, and return the stop reason.

    `packets` is scratch space for PACKET_GROUP_SIZE records. A flow lookup incurs two cache misses;
    processing packets in groups lets the prefetches of a group overlap.
    """
    meter, section = table.meter[0], sections[0]
    section.time = meter.last_time
    while (
        meter.ended_flows < MAX_BATCH_FLOWS
        and meter.open_flows + meter.ended_flows + FIRST_SLOT + GROUP_HEADROOM <= len(table.flows)
        and meter.blocks_used - meter.free_blocks + GROUP_HEADROOM <= len(table.free_blocks)
    ):
        packet_count, stop_reason = 0, PACKET_FOUND
        for _ in range(PACKET_GROUP_SIZE):
            stop_reason = read_next_packet(data, data_length, section, interfaces)
            if stop_reason != PACKET_FOUND:
                break
            _read_packet(table, data, section, packets[packet_count])
            packet_count += 1
        for i in range(packet_count):
            prefetch_flow(table, table.buckets[packets[i].bucket])
        for i in range(packet_count):
            advance_clock(table, packets[i].time)
            if packets[i].packet_count:
                _meter_packet(table, data, packets[i])
            while meter.open_flows > meter.max_open_flows:
                slot = find_oldest_slot(table)
                meter.evicted_flows += not is_forwarded_datagram(table, slot)
                end_flow(table, slot)
        if stop_reason != PACKET_FOUND:
            return stop_reason
    return NEEDS_CAPACITY


@compile_inline
def _read_packet(
    table: FlowTable, data: np.ndarray, section: StructuredRecord, packet: StructuredRecord
) -> None:
    """Decode the current frame of `section` into `packet`, or count the reason for skipping it."""
    meter, end = table.meter[0], section.frame_offset + section.captured_length
    meter.packets += 1
    meter.last_time = packet.time = packet.first_time = section.time
    packet.packet_count, packet.bucket, packet.is_continuation, packet.is_reassembled = 0, 0, False, False
    layer, offset = parse_link_header(data, section.frame_offset, end, section.link_type)
    if layer == UNKNOWN_LINK:
        meter.unknown_link += 1
        meter.unknown_link_type = section.link_type
        return
    decode_result = decode_packet(
        data, offset, end, section.frame_offset + section.wire_length, layer, packet
    )
    if decode_result == WITHOUT_IP:
        meter.without_ip += 1
    elif decode_result == TRUNCATED_IP_HEADER:
        meter.truncated_ip_header += 1
    else:
        packet.packet_count, packet.bucket = 1, compute_bucket(table, compute_flow_key(packet)[0])
        prefetch_bytes(table.buckets, packet.bucket, 1)


@compile_inline
def _meter_packet(table: FlowTable, data: np.ndarray, packet: StructuredRecord) -> None:
    datagram_slot = 0
    if packet.is_fragment:
        data, datagram_slot = table.blocks, reassemble_fragment(table, data, packet)
        if not datagram_slot:
            return
    add_packet_to_flow(table, data, packet)
    if datagram_slot:
        table.sides[2 * datagram_slot + 1].base_seq = packet.stream_offset


@compile_entry_point
def end_all_flows(table: FlowTable) -> None:
    """End every open flow, oldest first."""
    while table.meter[0].open_flows:
        end_flow(table, find_oldest_slot(table))


@compile_entry_point
def pop_ended_flows(
    table: FlowTable,
    flows: np.ndarray,
    sides: np.ndarray,
    address_data: np.ndarray,
    address_offsets: np.ndarray,
) -> None:
    """Move the first `len(flows)` ended flows out of `table`, oriented so that side 0 is the originator.

    `sides` is (2, flows). Address strings are written to `address_data` (2, bytes), and their Arrow offsets
    to `address_offsets` (2, flows + 1). Payload blocks remain valid until the next packet is metered.
    """
    meter = table.meter[0]
    for row in range(len(flows)):
        slot = table.flows[ENDED].queue_next
        flow = table.flows[slot]
        prefetch_flow(table, flow.queue_next)
        originator = infer_originator(flow, table.sides[2 * slot], table.sides[2 * slot + 1])
        for role in range(2):
            side = role ^ originator
            sides[role, row] = table.sides[2 * slot + side]
            sides[role, row].contiguous_length = 0 if flow.is_datagram else sides[role, row].contiguous_length
            high, low = (flow.b_high, flow.b_low) if side else (flow.a_high, flow.a_low)
            address_offsets[role, row + 1] = format_address(
                address_data[role], address_offsets[role, row], flow.version, high, low
            )
        for i in range(RECORDED_SIZE_COUNT * originator):
            flow.sizes[i] = -flow.sizes[i]
        flow.state = compute_connection_state(flow, sides[0, row], sides[1, row])
        flows[row] = flow
        release_slot(table, slot)
    meter.ended_flows -= len(flows)


@compile_entry_point
def pack_blocks(table: FlowTable, blocks: np.ndarray, offsets: np.ndarray, packed: np.ndarray) -> None:
    """Copy the first bytes of block `blocks[i]` to `packed[offsets[i] : offsets[i + 1]]`, for each i."""
    for i in range(len(blocks)):
        prefetch_index = min(i + 8, len(blocks) - 1)
        prefetch_bytes(
            table.blocks,
            get_block_offset(table, blocks[prefetch_index]),
            offsets[prefetch_index + 1] - offsets[prefetch_index],
        )
        if offsets[i + 1] > offsets[i]:
            copy_bytes(
                packed,
                offsets[i],
                table.blocks,
                get_block_offset(table, blocks[i]),
                offsets[i + 1] - offsets[i],
            )


@compile_entry_point
def list_open_slots(table: FlowTable, slots: np.ndarray) -> None:
    """Fill `slots` with the slots of all open flows, in queue order."""
    slot_count = 0
    for queue in range(ENDED):
        slot = table.flows[queue].queue_next
        while slot != queue:
            slots[slot_count], slot_count = slot, slot_count + 1
            slot = table.flows[slot].queue_next


@compile_entry_point
def insert_restored_flows(table: FlowTable, offsets: np.ndarray, packed: np.ndarray) -> None:
    """Link the restored flows, which occupy the first slots in queue order, and fill the first blocks.

    Block i receives `packed[offsets[i] : offsets[i + 1]]`.
    """
    for slot in range(FIRST_SLOT, table.meter[0].slots_used):
        insert_flow(table, slot)
    for block in range(len(offsets) - 1):
        copy_bytes(
            table.blocks,
            get_block_offset(table, block),
            packed,
            offsets[block],
            offsets[block + 1] - offsets[block],
        )
