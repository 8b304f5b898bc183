"""The meter's state, as structured arrays that compiled code updates and snapshots copy.

Times are microseconds since 1970, and a tick is one second of the stream clock. The fields of FLOW, SIDE and
METER are stored by name: to rename one, add its stored name to `idscore.meter.flow_table_snapshot`.
"""

from typing import NamedTuple

import numpy as np


def _build_record_dtype(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


SECOND = 1_000_000
NONE = -1
"""The sentinel for a missing block or side."""

RECORDED_SIZE_COUNT = 8
HEADER_RESERVE_BYTES = 256
"""A block's capacity beyond the payload limit, for the headers at the start of a fragmented datagram."""

OPEN, LINGERING, ENDED = 0, 1, 2
"""The queues. Each is a circular linked list, oldest first, whose sentinel is the slot of that index."""
FIRST_SLOT = 3

PACKET = _build_record_dtype(
    time="i8",
    first_time="i8",  # Earlier than `time` if the record represents buffered fragments.
    packet_count="i8",  # Above 1 for buffered fragments, and 0 for a skipped packet.
    src_high="i8",
    src_low="i8",  # An IPv4 address is stored in the low half.
    dst_high="i8",
    dst_low="i8",
    version="i8",
    protocol="i8",
    src_port="i8",
    dst_port="i8",
    ip_length="i8",  # On the wire.
    payload_length="i8",  # On the wire.
    payload_offset="i8",
    captured_length="i8",  # The payload bytes present in the capture.
    seq="i8",
    ack="i8",
    flags="i8",
    window="i8",
    fragment_id="i8",
    fragment_offset="i8",
    stream_offset="i8",  # The offset in its direction of a payload that has no sequence number.
    bucket="i8",  # The hash bucket of the flow key.
    has_sequence="?",
    is_one_way="?",  # An ICMP message whose type has no reply type.
    is_fragment="?",  # The transport header is not decoded, and the payload is the fragment data.
    is_reassembled="?",
    is_continuation="?",  # The datagram's headers were counted with an earlier fragment.
    is_truncated="?",  # The captured bytes end inside a header.
)

FLOW = _build_record_dtype(
    a_high="i8",  # The address of side 0.
    a_low="i8",
    b_high="i8",  # The address of side 1.
    b_low="i8",
    tag="i8",  # The last element of the flow key.
    start="i8",
    end="i8",
    tick="i8",  # The meter's `tick` when the flow was last moved to the back of its queue.
    serial="i8",  # The meter's `serial` at that time.
    next_slot="u4",  # The next slot in the hash bucket, or in the free list.
    queue_previous="u4",
    queue_next="u4",
    turns="i4",
    fragments="i4",
    urgent="i4",
    sizes=("i4", RECORDED_SIZE_COUNT),  # Positive from side 0, negative from side 1.
    size_count="i1",
    queue="i1",
    first_sender="i1",
    originator="i1",  # The side that opened the connection, or NONE if undetermined.
    last_payload_sender="i1",
    version="i1",
    protocol="i2",
    is_datagram="?",  # The slot contains the fragments of one datagram instead of a flow.
    has_corrupt_time="?",  # The last packet's timestamp was rejected as corrupt.
    state="i1",
)

SIDE = _build_record_dtype(
    packets="i8",
    bytes="i8",
    payload_bytes="i8",
    size_squares="f8",
    first_time="i8",
    last_time="i8",
    gap_max="i8",
    gap_squares="f8",
    base_seq="i8",  # The sequence number of the first payload byte.
    next_seq="i8",  # One past the highest sequence number sent.
    first_ack="i8",
    size_max="i4",
    port="i4",
    window="i4",
    syn="i4",
    fin="i4",
    rst="i4",
    psh="i4",
    retransmissions="i4",
    block="i4",  # The index of the payload block.
    bitmap_block="i4",  # While the payload has gaps: the index of a block with a 1 for each received byte.
    contiguous_length="i2",  # The payload bytes before the first gap.
    buffered_length="i2",  # One past the highest stored payload offset.
    flags="i2",  # The union of the TCP flags sent.
    has_sequence="?",
)

METER = _build_record_dtype(
    idle_timeout="i8",
    active_timeout="i8",
    payload_bytes="i8",
    max_open_flows="i8",
    block_size="i8",
    seed="i8",
    last_time="i8",
    clock_time="i8",  # The latest accepted timestamp.
    clock_offset="i8",  # The sum of backward clock jumps, so that clock_time + clock_offset is monotonic.
    outlier_count="i8",  # Consecutive timestamps further than CLOCK_JUMP_THRESHOLD from the clock.
    tick="i8",
    serial="i8",  # The number of flows opened so far.
    open_flows="i8",
    ended_flows="i8",
    slots_used="i8",
    free_slot="i8",
    blocks_used="i8",
    free_blocks="i8",
    packets="i8",
    without_ip="i8",
    truncated_ip_header="i8",
    unknown_link="i8",
    unknown_link_type="i8",
    evicted_flows="i8",
)


class FlowTable(NamedTuple):
    """The arrays that contain all state of one flow meter."""

    meter: np.ndarray
    """One METER record."""
    buckets: np.ndarray
    """The first slot of each hash chain, or 0."""
    flows: np.ndarray
    """One FLOW record per slot."""
    sides: np.ndarray
    """Two SIDE records per slot, at indices 2 * slot and 2 * slot + 1."""
    blocks: np.ndarray
    """Payload bytes, allocated in blocks of `block_size`."""
    free_blocks: np.ndarray
    """A stack of free block indices."""


SECTION = _build_record_dtype(
    offset="i8",  # The offset of the next record in the buffer.
    record_length="i8",  # The bytes required for that record: a lower bound until its header is parsed.
    is_pcapng="?",
    big_endian="?",
    record_header_length="i8",
    interface_count="i8",
    # The most recently parsed packet:
    frame_offset="i8",
    captured_length="i8",
    wire_length="i8",
    link_type="i8",
    time="i8",
)

INTERFACE = _build_record_dtype(link_type="i8", snap_length="i8", units_per_second="i8", offset_seconds="i8")
"""A capture interface. Unix time is timestamp / units_per_second + offset_seconds."""

PACKET_FOUND, NEEDS_BYTES, AT_HEADER, NEEDS_CAPACITY, BAD_LENGTH, BAD_INTERFACE = range(6)
"""The stop reasons of `read_next_packet` and `meter_buffer`."""
