"""Flow properties that are computed when the flow ends: its originator and its connection state."""

from idscore.jit.primitives import StructuredRecord, compile_helper
from idscore.meter.dtypes import NONE
from idscore.meter.flow_schema import CONNECTION_STATES
from idscore.meter.tcp_tracking import BARE_SYN
from idscore.records.protocol_constants import (
    ACK,
    ICMP,
    ICMP6,
    ICMP_IS_REQUEST,
    IS_SERVICE_PORT,
    RST,
    TCP,
    UDP,
)

OTH, S0, S1, S2, S3, SF, SH, SHR, REJ, RSTO, RSTR, RSTOS0, RSTRH = range(len(CONNECTION_STATES))


@compile_helper
def infer_originator(flow: StructuredRecord, side_a: StructuredRecord, side_b: StructuredRecord) -> int:
    """Return 0 if `side_a` opened `flow`, or 1 if `side_b` did."""
    if flow.originator != NONE:
        return flow.originator
    if (side_a.flags ^ side_b.flags) & BARE_SYN:
        return 0 if side_a.flags & BARE_SYN else 1
    if (side_a.syn > 0) != (side_b.syn > 0):  # The only SYN is a SYN-ACK.
        return 1 if side_a.syn else 0
    is_bidirectional = side_a.packets > 0 and side_b.packets > 0
    first_sender = (
        int(side_b.first_time < side_a.first_time)
        if is_bidirectional and side_a.first_time != side_b.first_time
        else flow.first_sender
    )
    earlier_side, later_side = (side_b, side_a) if first_sender else (side_a, side_b)
    if flow.protocol in (ICMP, ICMP6):
        starts_with_reply = (
            is_bidirectional and ICMP_IS_REQUEST[int(flow.protocol == ICMP6), later_side.port & 255]
        )
    else:
        # A side without packets may be a broadcast address or a scan target, so it is not the originator.
        is_exchange = is_bidirectional or earlier_side.flags & (ACK | RST) != 0
        starts_with_reply = (
            is_exchange and IS_SERVICE_PORT[earlier_side.port] and not IS_SERVICE_PORT[later_side.port]
        )
    return 1 - first_sender if starts_with_reply else first_sender


@compile_helper
def compute_connection_state(flow: StructuredRecord, src: StructuredRecord, dst: StructuredRecord) -> int:
    """Return the index in CONNECTION_STATES of the state of `flow`, whose originator is `src`."""
    if flow.protocol == UDP:
        return SHR if not src.packets else SF if dst.packets else S0
    if flow.protocol != TCP:
        return OTH
    if src.fin and dst.fin:
        return SF
    is_src_active = src.syn > 0 or (src.packets > src.rst and dst.packets > 0)
    is_dst_active = dst.syn > 0 or (dst.packets > dst.rst and src.packets > 0)
    if dst.rst:
        if src.syn and not is_dst_active:
            return REJ
        return RSTR if is_src_active and is_dst_active else RSTRH
    if src.rst:
        return RSTO if is_dst_active else RSTOS0 if src.syn else OTH
    if src.fin:
        return S2 if is_dst_active else SH
    if dst.fin:
        return S3 if is_src_active else SHR
    if src.syn and not dst.packets:
        return S0
    return S1 if src.syn and dst.syn else OTH
