"""Converts service state from format 1, in which checkpoints listed files and the outbox used EVE lines."""

from datetime import datetime, timedelta
from typing import Any

from idscore.alerts.event_time_windows import NO_TIME
from idscore.alerts.formats.eve import FLOW_COUNTERS, PEAK_METADATA, PROTOCOL_NAMES
from idscore.alerts.incident import EPOCH, Incident

_PROTOCOL_NUMBERS = {name: number for number, name in PROTOCOL_NAMES.items()}


def migrate_checkpoint(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a format 1 `progress.json` in format 2. Snapshots need no conversion."""
    last_file = fields["last"] and {key: value for key, value in fields["last"].items() if key != "alerts"}
    return {
        "stream": fields["stream"],
        "readerSettings": fields["reading"],
        "incidentWindow": fields["window"],
        "lastActiveTime": fields["activeAt"],
        "isFlushed": fields["flushed"],
        "cursor": {"files": fields["files"], "last": last_file},
        "sentDigests": fields["last"] and fields["last"]["alerts"],
    }


def _parse_time(timestamp: str | None) -> int:
    if timestamp is None:
        return NO_TIME
    return (datetime.fromisoformat(timestamp).replace(tzinfo=None) - EPOCH) // timedelta(microseconds=1)


def migrate_outbox_event(event: dict[str, Any]) -> Incident:
    """Return an incident that is rendered as `event`, an EVE alert from a format 1 outbox."""
    lists = event["alert"]["metadata"]
    metadata = {name: values[0] for name, values in lists.items()}
    # A protocol that has ports in the event was not recognised as ICMP, so its name stays a string.
    protocol = event.get("proto")
    is_icmp_with_ports = protocol in ("ICMP", "IPv6-ICMP") and event.keys() & {"src_port", "dest_port"}
    peak = {
        "src_ip": event.get("src_ip"),
        "src_port": event.get("src_port", event.get("icmp_type")),
        "dst_ip": event.get("dest_ip"),
        "dst_port": event.get("dest_port", event.get("icmp_code")),
        "protocol": protocol if is_icmp_with_ports else _PROTOCOL_NUMBERS.get(protocol or "", protocol),
        "community_id": event.get("community_id"),
        **{column: event.get("flow", {}).get(key) for column, key in FLOW_COUNTERS.items()},
        **{name: metadata.get(name) for name in PEAK_METADATA},
        "evidence": lists.get("evidence", []),
    }
    first_time = _parse_time(metadata.get("first_seen"))
    family_counts = (entry.rpartition(": ") for entry in lists.get("families", []))
    return Incident(
        id=metadata["incident_id"],
        stream=metadata["stream"],
        window=first_time,
        family=metadata["family"],
        source=metadata.get("sources", event.get("src_ip")),
        flow_count=int(metadata["flow_count"]),
        first_time=first_time,
        last_time=_parse_time(metadata.get("last_seen")),
        score=float(metadata["score"]),
        peak_record_index=int(metadata.get("record", 1)) - 1,
        peak=peak,
        family_counts={family: int(flow_count) for family, _, flow_count in family_counts},
    )
