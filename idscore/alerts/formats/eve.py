"""Renders incidents as Suricata EVE alerts, one JSON object a line."""

import json
import zlib
from typing import Any

from idscore.alerts.event_time_windows import NO_TIME
from idscore.alerts.incident import SCORE_DECIMALS, Incident, to_datetime
from idscore.feedback.case_store import ANOMALY, MANY_SOURCES

FLOW_COUNTERS = {
    "src_packets": "pkts_toserver",
    "dst_packets": "pkts_toclient",
    "src_bytes": "bytes_toserver",
    "dst_bytes": "bytes_toclient",
}
PROTOCOL_NAMES = {1: "ICMP", 6: "TCP", 17: "UDP", 47: "GRE", 50: "ESP", 58: "IPv6-ICMP", 132: "SCTP"}
PEAK_METADATA = ("source_file", "source_line", "model", "cluster")


def get_signature_id(family: str) -> int:
    """Return an id that no retraining changes, in the range that is reserved for local rules."""
    return 1_000_000 + zlib.crc32(family.encode()) % 1_000_000


def _format_timestamp(microseconds: int) -> str:
    return to_datetime(microseconds).isoformat(timespec="microseconds") + "+0000"


def _to_integer(value: Any) -> int | None:
    """A table may have floats, or strings, where EVE requires an integer."""
    return int(value) if isinstance(value, int | float) else None


def _drop_empty_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _build_connection_fields(record: dict[str, Any]) -> dict[str, Any]:
    protocol = _to_integer(record.get("protocol"))
    port_keys = ("icmp_type", "icmp_code") if protocol in (1, 58) else ("src_port", "dest_port")
    ports = [_to_integer(record.get("src_port")), _to_integer(record.get("dst_port"))]
    counters = {key: _to_integer(record.get(column)) for column, key in FLOW_COUNTERS.items()}
    return {
        "src_ip": record.get("src_ip"),
        "dest_ip": record.get("dst_ip"),
        **dict(zip(port_keys, ports, strict=True)),
        "proto": record.get("protocol") if protocol is None else PROTOCOL_NAMES.get(protocol, str(protocol)),
        "community_id": record.get("community_id"),
        "flow": _drop_empty_fields(counters),
    }


def _build_metadata(incident: Incident) -> dict[str, list[str]]:
    has_time = incident.window != NO_TIME
    fields = {
        "incident_id": incident.id,
        "family": incident.family,
        "score": f"{incident.score:.{SCORE_DECIMALS}f}",
        "flow_count": incident.flow_count,
        "sources": MANY_SOURCES if incident.source == MANY_SOURCES else None,
        "first_seen": _format_timestamp(incident.first_time) if has_time else None,
        "last_seen": _format_timestamp(incident.last_time) if has_time else None,
        "record": None if has_time else incident.peak_record_index + 1,
        "stream": incident.stream,
        **{name: incident.peak.get(name) for name in PEAK_METADATA},
    }
    metadata = {name: [str(value)] for name, value in _drop_empty_fields(fields).items()}
    families = [f"{family}: {flow_count}" for family, flow_count in incident.family_counts.items()]
    return _drop_empty_fields({**metadata, "families": families, "evidence": incident.peak["evidence"]})


def format_incident(incident: Incident) -> bytes:
    """Return the incident as one EVE line, with its line feed."""
    event = {
        "timestamp": _format_timestamp(incident.first_time),
        "event_type": "alert",
        **_drop_empty_fields(_build_connection_fields(incident.peak)),
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": get_signature_id(incident.family),
            "rev": 1,
            "signature": f"IDSCORE {incident.family}",
            "category": "Unknown Traffic" if incident.family == ANOMALY else "Misc Attack",
            "severity": 3 if incident.family == ANOMALY else 2,
            "metadata": _build_metadata(incident),
        },
    }
    return json.dumps(event, separators=(",", ":")).encode() + b"\n"
