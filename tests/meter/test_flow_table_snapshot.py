"""The stored names of a flow table snapshot."""

from idscore.api.flows import FlowSettings
from idscore.meter.flow_table_allocation import allocate_flow_table
from idscore.meter.flow_table_snapshot import snapshot_flow_table

RELEASED_FIELDS = {
    "meter": "payload_bytes last_time now stepped_back strays tick serial",
    "flows": """a_high a_low b_high b_low tag start end tick serial chain older newer turns fragments urgent
        sizes sizes_seen queue first_sender opener last_talker version protocol is_datagram misdated state""",
    "sides": """packets bytes payload_bytes size_squares first last gap_max gap_squares base next first_ack
        size_max port window syn fin rst psh retransmissions block marks have reach flags has_sequence""",
    "payloads": "",
}


def test_snapshot_uses_released_array_and_field_names():
    snapshot = snapshot_flow_table(allocate_flow_table(FlowSettings()))
    assert {name: list(array.dtype.names or ()) for name, array in snapshot.items()} == {
        name: fields.split() for name, fields in RELEASED_FIELDS.items()
    }
