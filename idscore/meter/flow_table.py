"""The open flows: a hash table for lookup, and queues, oldest first, for expiry.

Each meter has a random hash seed, so that an attacker cannot craft bucket collisions. No result depends on
the seed or on a slot index.
"""

import numpy as np

from idscore.jit.primitives import StructuredRecord, compile_helper, compile_inline, prefetch_bytes
from idscore.meter.dtypes import ENDED, FLOW, LINGERING, NONE, OPEN, SECOND, SIDE, FlowTable
from idscore.meter.payload_reassembly import release_blocks

FlowKey = tuple[int, int, int, int, int]
"""Two addresses, each as high and low halves, and a tag that contains the protocol and the ports."""

LINGER_TIMEOUT = 10 * SECOND
"""Microseconds that a closed connection waits for late packets, and a datagram for its fragments."""
REORDER_TOLERANCE = 2 * SECOND
"""Microseconds that a flow is retained after its timeout, for packets stored out of order."""
CLOCK_JUMP_THRESHOLD = 60 * SECOND
"""A timestamp further than this from the clock moves the clock only if the next one is too."""

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_FLOW_BYTES, _SIDE_BYTES = FLOW.itemsize, SIDE.itemsize
_BLANK_FLOW, _BLANK_SIDE = np.zeros(1, FLOW), np.zeros(1, SIDE)
_BLANK_FLOW["originator"] = _BLANK_FLOW["last_payload_sender"] = NONE
_BLANK_SIDE["block"] = _BLANK_SIDE["bitmap_block"] = NONE


@compile_inline
def compute_bucket(table: FlowTable, key: FlowKey) -> int:
    """Return the index in `table.buckets` for `key`."""
    hash_value = table.meter[0].seed
    for word in key:
        hash_value = (hash_value ^ word) * _HASH_MULTIPLIER
        hash_value ^= hash_value >> 29 & 0x7FFFFFFFF
    return (hash_value * _HASH_MULTIPLIER >> 32) & (len(table.buckets) - 1)


@compile_inline
def _get_key(flow: StructuredRecord) -> FlowKey:
    return flow.a_high, flow.a_low, flow.b_high, flow.b_low, flow.tag


@compile_inline
def find_slot(table: FlowTable, key: FlowKey, bucket: int) -> int:
    """Return the slot of `key` in the chain of `bucket`, or 0 if it is absent."""
    slot = table.buckets[np.uint64(bucket)]
    while slot and _get_key(table.flows[slot]) != key:
        slot = table.flows[slot].next_slot
    return slot


@compile_inline
def prefetch_flow(table: FlowTable, slot: int) -> None:
    """Prefetch the flow and both sides of `slot` into the CPU cache."""
    prefetch_bytes(table.flows, slot, _FLOW_BYTES)
    prefetch_bytes(table.sides, 2 * slot, 2 * _SIDE_BYTES)


@compile_helper
def open_flow(table: FlowTable, key: FlowKey, packet: StructuredRecord, sender: int) -> int:
    """Allocate and insert a flow for `packet`, which side `sender` sent, and return its slot."""
    meter = table.meter[0]
    slot = meter.free_slot
    if slot:
        meter.free_slot = table.flows[slot].next_slot
        prefetch_flow(table, meter.free_slot)
    else:
        slot = meter.slots_used
        meter.slots_used += 1
    table.flows[slot] = _BLANK_FLOW[0]
    table.sides[2 * slot] = table.sides[2 * slot + 1] = _BLANK_SIDE[0]
    table.sides[2 * slot + sender].port = packet.src_port
    table.sides[2 * slot + 1 - sender].port = packet.dst_port
    flow = table.flows[slot]
    flow.a_high, flow.a_low, flow.b_high, flow.b_low, flow.tag = key
    flow.version, flow.protocol, flow.is_datagram = packet.version, packet.protocol, packet.is_fragment
    flow.start, flow.end, flow.first_sender = packet.first_time, packet.time, sender
    flow.queue = LINGERING if flow.is_datagram else OPEN
    meter.serial += 1
    flow.tick, flow.serial = meter.tick, meter.serial
    insert_flow(table, slot)
    return slot


@compile_inline
def insert_flow(table: FlowTable, slot: int) -> None:
    """Link the flow in `slot` into its hash bucket and its queue."""
    flow = table.flows[slot]
    bucket = compute_bucket(table, _get_key(flow))
    flow.next_slot, table.buckets[bucket] = table.buckets[bucket], slot
    _append_to_queue(table.flows, slot)
    table.meter[0].open_flows += 1


@compile_inline
def requeue_flow(table: FlowTable, slot: int, queue: int) -> None:
    """Move the flow in `slot` to the back of `queue`. Most calls skip the move: the order is approximate."""
    meter, flow = table.meter[0], table.flows[slot]
    if (
        flow.tick != meter.tick
        or flow.queue != queue
        or meter.serial - flow.serial > meter.max_open_flows >> 2
    ):
        _unlink_from_queue(table.flows, slot)
        flow.queue, flow.tick, flow.serial = queue, meter.tick, meter.serial
        _append_to_queue(table.flows, slot)


@compile_helper
def end_flow(table: FlowTable, slot: int) -> None:
    """Remove `slot` from the hash table and append it to the ENDED queue, or free it if it has no output."""
    meter, flow = table.meter[0], table.flows[slot]
    bucket = compute_bucket(table, _get_key(flow))
    previous_slot = table.buckets[bucket]
    if previous_slot == slot:
        table.buckets[bucket] = flow.next_slot
    else:
        while table.flows[previous_slot].next_slot != slot:
            previous_slot = table.flows[previous_slot].next_slot
        table.flows[previous_slot].next_slot = flow.next_slot
    meter.open_flows -= 1
    if is_forwarded_datagram(table, slot):
        release_slot(table, slot)
    else:
        _unlink_from_queue(table.flows, slot)
        flow.queue = ENDED
        _append_to_queue(table.flows, slot)
        meter.ended_flows += 1


@compile_inline
def is_forwarded_datagram(table: FlowTable, slot: int) -> bool:
    """Return True if `slot` is a datagram whose fragments were forwarded to a flow, as side 1 counts."""
    return table.flows[slot].is_datagram and table.sides[2 * slot + 1].packets > 0


@compile_inline
def release_slot(table: FlowTable, slot: int) -> None:
    """Unlink `slot` from its queue, and return it and its blocks to the free lists."""
    meter = table.meter[0]
    _unlink_from_queue(table.flows, slot)
    release_blocks(table, table.sides[2 * slot])
    release_blocks(table, table.sides[2 * slot + 1])
    table.flows[slot].next_slot, meter.free_slot = meter.free_slot, slot


@compile_helper
def find_oldest_slot(table: FlowTable) -> int:
    """Return the least recently requeued slot of the OPEN and LINGERING queues."""
    open_slot, lingering_slot = table.flows[OPEN].queue_next, table.flows[LINGERING].queue_next
    if open_slot == OPEN or lingering_slot == LINGERING:
        return lingering_slot if open_slot == OPEN else open_slot
    open_head, lingering_head = table.flows[open_slot], table.flows[lingering_slot]
    return (
        open_slot
        if (open_head.tick, open_head.serial) < (lingering_head.tick, lingering_head.serial)
        else lingering_slot
    )


@compile_inline
def get_queue_timeout(meter: StructuredRecord, queue: int) -> int:
    """Return the idle timeout of `queue`, in microseconds."""
    return meter.idle_timeout if queue == OPEN else min(LINGER_TIMEOUT, meter.idle_timeout)


@compile_inline
def advance_clock(table: FlowTable, timestamp: int) -> None:
    """Advance the stream clock to `timestamp` (microseconds), and end idle flows on each new tick.

    The clock decides only when an idle flow is emitted. Flow boundaries depend on packet timestamps.
    """
    meter = table.meter[0]
    if abs(timestamp - meter.clock_time) > CLOCK_JUMP_THRESHOLD and meter.serial:
        meter.outlier_count += 1
        if meter.outlier_count < 2:
            return
        meter.clock_offset += max(0, meter.clock_time - timestamp)
        meter.clock_time = timestamp
    meter.outlier_count = 0
    meter.clock_time = max(meter.clock_time, timestamp) if meter.serial else timestamp
    tick = (meter.clock_time + meter.clock_offset) // SECOND
    if tick != meter.tick:
        meter.tick = tick
        _end_idle_flows(table)


@compile_helper
def _end_idle_flows(table: FlowTable) -> None:
    meter = table.meter[0]
    for queue in range(ENDED):
        timeout = get_queue_timeout(meter, queue) + REORDER_TOLERANCE
        while table.flows[queue].queue_next != queue:
            slot = table.flows[queue].queue_next
            next_flow = table.flows[table.flows[slot].queue_next]
            prefetch_bytes(table.buckets, compute_bucket(table, _get_key(next_flow)), 1)
            prefetch_bytes(table.flows, next_flow.queue_next, _FLOW_BYTES)
            if (meter.tick - table.flows[slot].tick) * SECOND <= timeout:
                break
            if abs(meter.clock_time - table.flows[slot].end) <= timeout:  # Queued during a clock jump.
                requeue_flow(table, slot, queue)
            else:
                end_flow(table, slot)


@compile_inline
def _append_to_queue(flows: np.ndarray, slot: int) -> None:
    flow = flows[slot]
    sentinel = flows[flow.queue]
    flow.queue_previous, flow.queue_next = sentinel.queue_previous, flow.queue
    flows[sentinel.queue_previous].queue_next = slot
    sentinel.queue_previous = slot


@compile_inline
def _unlink_from_queue(flows: np.ndarray, slot: int) -> None:
    flow = flows[slot]
    flows[flow.queue_previous].queue_next, flows[flow.queue_next].queue_previous = (
        flow.queue_next,
        flow.queue_previous,
    )
