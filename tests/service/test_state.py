"""The state directory's layout, and the migration of format 1. tests/released opens a real format 1 state."""

import json
from dataclasses import replace

import pytest

from idscore.alerts.formats.eve import format_incident
from idscore.artifacts.service_state import find_state_file_type
from idscore.service.state_migration import migrate_checkpoint, migrate_outbox_event
from tests.alerts.test_eve import (
    EDGE_CASE_INCIDENT,
    PING_INCIDENT,
    SCAN_INCIDENT,
    TABLE_INCIDENT,
    UNTIMED_INCIDENT,
)


@pytest.mark.parametrize(
    "incident",
    [
        *(SCAN_INCIDENT, UNTIMED_INCIDENT, PING_INCIDENT, TABLE_INCIDENT, EDGE_CASE_INCIDENT),
        replace(
            SCAN_INCIDENT,
            family_counts={"a: b": 5, "anomaly": 2},
            peak=SCAN_INCIDENT.peak | {"source_line": 7},
        ),
        *(
            replace(SCAN_INCIDENT, peak=SCAN_INCIDENT.peak | {"protocol": protocol})
            for protocol in (89, "ICMP", None)
        ),
    ],
)
def test_migrated_outbox_event_renders_the_same_line(incident):
    line = format_incident(incident)
    assert format_incident(migrate_outbox_event(json.loads(line))) == line


def test_migrated_checkpoint_separates_the_cursor_from_sent_digests():
    last_file = {"size": 9, "headSize": 9, "fingerprint": "f"}
    fields = {"stream": "s", "reading": {}, "window": 60, "activeAt": 1.0, "flushed": False, "files": ["v"]}
    migrated = migrate_checkpoint(fields | {"last": last_file | {"alerts": ["d"]}})
    assert (migrated["cursor"], migrated["sentDigests"]) == ({"files": ["v"], "last": last_file}, ["d"])
    assert migrate_checkpoint(fields | {"last": None})["sentDigests"] is None


def test_every_file_that_the_service_writes_is_in_the_layout(harness, parts):
    harness.write_captures(parts)
    harness.poll_until_idle()
    paths = [
        entry.url.removeprefix(f"{harness.state.url}/") for entry in harness.storage.list(harness.state.url)
    ]
    assert len(paths) > 4 and all(map(find_state_file_type, paths))


def test_write_outside_the_layout_is_rejected(harness):
    with pytest.raises(ValueError, match="matches no StateFile"):
        harness.state.write("notes/a.txt", b"1")
