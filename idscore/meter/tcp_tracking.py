"""TCP connection tracking: port reuse, the stream offset of each segment, and flag counts.

`side` is the SIDE record of the packet's sender, and `peer` is that of its receiver.
"""

from idscore.jit.primitives import StructuredRecord, compile_helper, compile_inline
from idscore.meter.dtypes import FlowTable
from idscore.meter.payload_reassembly import shift_payload
from idscore.records.protocol_constants import ACK, FIN, PSH, RST, SYN, URG

MAX_SEQUENCE_DISTANCE = 65_536
"""A segment within this many bytes before the first captured one belongs to the same connection."""

BARE_SYN = 256
"""A bit in a side's `flags`: the side sent a SYN without ACK."""


@compile_inline
def compute_sequence_distance(earlier: int, later: int) -> int:
    """Return the signed difference `later - earlier` of two sequence numbers, modulo 2**32."""
    return (later - earlier + 0x80000000 & 0xFFFFFFFF) - 0x80000000


@compile_inline
def is_closed(side: StructuredRecord, peer: StructuredRecord) -> bool:
    """Return True if either side sent RST, or both sent FIN."""
    return (side.flags | peer.flags) & RST != 0 or side.flags & peer.flags & FIN != 0


@compile_helper
def is_new_connection(side: StructuredRecord, peer: StructuredRecord, packet: StructuredRecord) -> bool:
    """Return True if the SYN in `packet` reuses the ports, and is neither retransmitted nor reordered."""
    was_closed = is_closed(side, peer)
    if side.syn:
        if compute_sequence_distance(packet.seq + 1, side.base_seq) == 0:
            return was_closed and side.fin + peer.fin + side.payload_bytes + peer.payload_bytes > 0
        # A stateless server may respond to each retransmitted SYN with a different sequence number.
        return not packet.flags & ACK or was_closed or side.payload_bytes > 0
    if packet.flags & ACK and peer.syn:
        return (
            was_closed
            and not 0 <= compute_sequence_distance(peer.base_seq, packet.ack) < MAX_SEQUENCE_DISTANCE
        )
    if side.has_sequence:
        return not 0 <= compute_sequence_distance(packet.seq + 1, side.base_seq) < MAX_SEQUENCE_DISTANCE
    if peer.flags & ACK:
        return not 0 <= compute_sequence_distance(packet.seq + 1, peer.first_ack) < MAX_SEQUENCE_DISTANCE
    return False


@compile_inline
def is_acknowledgement(peer: StructuredRecord, packet: StructuredRecord) -> bool:
    """Return True if `packet` acknowledges a sequence number near the highest that `peer` sent."""
    return (
        packet.flags & ACK != 0
        and peer.has_sequence
        and abs(compute_sequence_distance(peer.next_seq, packet.ack)) < MAX_SEQUENCE_DISTANCE
    )


@compile_inline
def track_segment(
    table: FlowTable, flow: StructuredRecord, side: StructuredRecord, packet: StructuredRecord
) -> bool:
    """Count the segment's flags, and update the sequence numbers of `side`.

    Return True if the segment has payload that starts before `side.next_seq`: retransmitted or reordered.
    """
    flags = packet.flags
    seq = packet.seq + (flags >> 1 & 1)
    if not side.has_sequence:
        side.has_sequence = True
        side.base_seq = side.next_seq = seq
        side.window = packet.window
    if flags & ACK and not side.flags & ACK:
        side.first_ack = packet.ack
    if flags & SYN or (packet.payload_length and not side.syn):
        _update_stream_start(table, side, packet, seq)
    side.flags |= flags
    side.psh += flags & PSH != 0
    if flags & (SYN | FIN | RST | URG):
        side.syn += flags & SYN != 0
        side.fin += flags & FIN != 0
        side.rst += flags & RST != 0
        flow.urgent += flags & URG != 0
        if flags & (SYN | ACK) == SYN:
            side.flags |= BARE_SYN
    if packet.payload_length == 0 or flags & RST:
        return False
    overlap_length = compute_sequence_distance(seq, side.next_seq)
    if overlap_length < packet.payload_length:
        side.next_seq = seq + packet.payload_length
    is_keepalive = packet.payload_length == 1 and overlap_length == 1
    side.retransmissions += overlap_length > 0 and not is_keepalive
    return overlap_length > 0


@compile_inline
def _update_stream_start(
    table: FlowTable, side: StructuredRecord, packet: StructuredRecord, seq: int
) -> None:
    """Set `side.base_seq` to the byte after the SYN or, without a SYN, to the lowest payload byte."""
    shift_bytes = compute_sequence_distance(seq, side.base_seq)
    if packet.flags & SYN and not side.syn:
        side.window = packet.window
    if side.payload_bytes == 0:
        side.base_seq = side.next_seq = seq
    elif (
        0 < shift_bytes < MAX_SEQUENCE_DISTANCE
        and side.payload_bytes < MAX_SEQUENCE_DISTANCE
        and (packet.payload_length > 1 or packet.flags & SYN)
    ):
        shift_payload(table, side, shift_bytes, table.meter[0].payload_bytes)
        side.base_seq = seq
