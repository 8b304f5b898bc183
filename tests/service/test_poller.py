"""Polling a directory with the real model, one step at a time on a simulated clock."""

import os
from dataclasses import replace
from itertools import count

import pytest

from idscore.api.flows import FlowSettings
from idscore.api.sources import ReaderSettings
from idscore.errors import IdscoreError, UnavailableError
from idscore.ingest.sources.file_tracker import MISSING_FILE_RETENTION_SECONDS
from idscore.service.inputs.checkpoint import load_checkpoints
from idscore.service.inputs.poller import STREAM_RETENTION_SECONDS
from idscore.service.inputs.stream_processor import RETRY_DELAY_SECONDS
from idscore.service.metrics import FILE_OUTCOMES
from idscore.service.state_store import StateError
from idscore.storage.router import Storage
from tests.service.harness import IDLE_SECONDS, ServiceHarness
from tests.service.traffic import drop_metadata, get_metadata, rotate_capture


class SimulatedKill(BaseException):
    pass


def count_flows(lines):
    return sum(int(get_metadata(line, "flow_count")) for line in lines)


def test_flows_and_incidents_continue_across_files_and_restarts(harness, parts):
    for index, part in enumerate(parts):
        harness.write_input(f"{index}.pcap", part)
        harness.poll_after(10)
        harness.start()
    assert 0 < len(harness.read_alerts()) < len(harness.detect_expected_alerts())
    harness.poll_until_idle()
    harness.start()
    harness.poll_until_idle()
    assert harness.read_alerts() == harness.read_alerts("copy") == harness.detect_expected_alerts()
    assert not Storage().list(str(harness.directory / "state/outbox"))


def test_captures_are_read_in_time_order_and_not_reopened(harness, parts):
    for name, part in zip("cab", parts, strict=True):
        harness.write_input(f"{name}.pcap", part)
    harness.write_input("_SUCCESS", b"")
    harness.poll_until_idle()
    assert harness.read_alerts() == harness.detect_expected_alerts()
    accessed_urls = []
    harness.storage.hooks.append(accessed_urls.append)
    harness.poll_after()
    assert accessed_urls == [str(harness.directory / "state/owner.json"), str(harness.input_directory)]


@pytest.mark.parametrize("rotation_seconds", [300, 3600])
def test_slow_rotation_does_not_end_open_flows(harness, parts, rotation_seconds):
    harness.modified_times = count(rotation_seconds, rotation_seconds)
    harness.write_captures(parts[:2])
    harness.poll_after(10, IDLE_SECONDS, rotation_seconds - 10 - IDLE_SECONDS)
    harness.start()
    harness.poll_after(rotation_seconds)
    harness.write_input("2.pcap", parts[2])
    harness.poll_after(IDLE_SECONDS, rotation_seconds)
    assert len(harness.read_alerts()) < len(harness.detect_expected_alerts())
    harness.poll_after(rotation_seconds / 2)
    assert harness.read_alerts() == harness.detect_expected_alerts()


def test_long_pause_between_files_does_not_extend_the_idle_timeout(harness, parts):
    harness.modified_times = count(1, 6 * 3600)
    harness.write_captures(parts)
    harness.poll_until_idle()
    assert harness.read_alerts() == harness.detect_expected_alerts()


def test_each_subdirectory_is_a_stream(harness, parts):
    harness.write_captures(parts, "east")
    harness.write_captures(parts, "west/2025/01")
    harness.poll_until_idle()
    assert harness.read_alerts() == sorted(
        harness.detect_expected_alerts("east") + harness.detect_expected_alerts("west")
    )
    assert len({get_metadata(line, "incident_id") for line in harness.read_alerts()}) == len(
        harness.read_alerts()
    )


def test_growing_file_is_not_read_until_it_is_unmodified(harness, synthetic_directory):
    data = (synthetic_directory / "live.pcap").read_bytes()
    for quarter in (1, 2, 3, 4):
        harness.write_input("live.pcap", data[: len(data) * quarter // 4])
        harness.poll_after(IDLE_SECONDS - 1)
        assert harness.read_alerts() == []
    harness.poll_until_idle()
    assert harness.read_alerts() == harness.detect_expected_alerts()


def test_file_that_grows_after_being_read_is_reread_and_counted_once(harness, synthetic_directory):
    data = (synthetic_directory / "live.pcap").read_bytes()
    harness.write_input("live.pcap", data[: len(data) * 4 // 5])
    harness.poll_until_idle()
    early_alerts = harness.read_alerts()
    harness.start()
    harness.write_input("live.pcap", data)
    harness.poll_until_idle()
    assert early_alerts
    assert harness.read_alerts() == sorted({*early_alerts, *harness.detect_expected_alerts()})


def test_continuously_modified_file_does_not_block_other_files(harness, parts, synthetic_directory):
    harness.write_input("b.pcap", (synthetic_directory / "live.pcap").read_bytes())
    for size in range(100, 104):
        harness.write_input("a.pcap", parts[0][:size])
        harness.poll_after(IDLE_SECONDS // 2)
    assert {get_metadata(line, "source_file") for line in harness.read_alerts()} == {
        str(harness.input_directory / "b.pcap")
    }


def test_late_file_with_early_name_and_mtime_is_read(harness, parts):
    harness.write_input("1.pcap", parts[1])
    harness.poll_until_idle()
    harness.write_input("0.pcap", parts[0])
    os.utime(harness.input_directory / "0.pcap", (0, 0))
    harness.poll_until_idle()
    assert str(harness.input_directory / "0.pcap") in {
        get_metadata(line, "source_file") for line in harness.read_alerts()
    }


def test_damaged_incompatible_and_removed_files_are_reported_and_skipped(harness, parts, caplog):
    harness.write_captures(parts)
    expected = harness.detect_expected_alerts()
    harness.write_input("0-broken.pcap", parts[0][:24] + b"\xff" * 100)
    harness.write_input("0-other.csv", b"colour,weight\nred,1\n")
    harness.write_input("0-vanishing.pcap", parts[0])
    harness.write_input("3.pcap.part", parts[0])
    harness.poll_after()
    (harness.input_directory / "0-vanishing.pcap").unlink()
    harness.poll_until_idle()
    assert harness.read_alerts() == expected
    for name in ("0-broken.pcap", "0-other.csv", "0-vanishing.pcap"):
        assert sum(name in record.message for record in caplog.records if record.levelname == "ERROR") == 1
    assert [harness.get_metric("files_total", outcome=outcome) for outcome in FILE_OUTCOMES] == [
        3,
        1,
        1,
        0,
        1,
    ]
    assert harness.get_metric("unread_files", state="set_aside") == 1
    assert harness.get_metric("lag_seconds") == 0


def test_unreadable_file_is_retried(harness, parts):
    def deny_access(url):
        if url.endswith("1.pcap"):
            raise IdscoreError(f"{url}: Permission denied")

    harness.write_captures(parts)
    harness.storage.hooks.append(deny_access)
    harness.poll_until_idle()
    initial_flow_count = count_flows(harness.read_alerts())
    harness.storage.hooks.clear()
    harness.poll_after(RETRY_DELAY_SECONDS, 1)
    assert 0 < initial_flow_count < count_flows(harness.read_alerts())


@pytest.mark.parametrize(
    "error_class",
    [SimulatedKill, pytest.param(UnavailableError, marks=[pytest.mark.long, pytest.mark.timeout(3600)])],
)
def test_kill_or_outage_at_any_store_operation_loses_no_alert(
    bundle, synthetic_directory, tmp_path, error_class
):
    for failing_index in count():
        harness, operations = ServiceHarness(bundle, tmp_path / str(failing_index)), count()
        harness.write_captures(rotate_capture(synthetic_directory / "live.pcap", 3)[:2])

        def raise_error(url, operations=operations, failing_index=failing_index):
            if next(operations) == failing_index:
                raise error_class("injected")

        harness.storage.hooks.append(raise_error)
        try:
            harness.poll_after(10, IDLE_SECONDS)
        except SimulatedKill:
            harness.start()
        except UnavailableError:
            pass
        else:
            break
        harness.poll_until_idle()
        assert (
            sorted(set(harness.read_alerts()))
            == sorted(set(harness.read_alerts("copy")))
            == harness.detect_expected_alerts()
        ), failing_index
    assert failing_index > 20


def test_listing_failure_does_not_count_as_idle_time(harness, parts):
    def raise_unavailable(url):
        if url.startswith(str(harness.input_directory)):
            raise UnavailableError(url)

    harness.write_captures(parts[:2])
    harness.poll_after(10)
    harness.storage.hooks.append(raise_unavailable)
    harness.now += 10 * IDLE_SECONDS
    with pytest.raises(UnavailableError):
        harness.poller.poll()
    harness.storage.hooks.clear()
    harness.poll_after(IDLE_SECONDS - 1)
    harness.write_input("2.pcap", parts[2])
    harness.poll_until_idle()
    assert harness.read_alerts() == harness.detect_expected_alerts()


def test_failing_sink_does_not_block_other_sinks_and_catches_up_after_restart(harness, parts):
    (harness.directory / "copy").write_text("a file, where a directory is expected")
    harness.write_captures(parts)
    for seconds in (0, 10, IDLE_SECONDS, 1):
        harness.now += seconds
        harness.poller.poll()
    with pytest.raises(IdscoreError):
        list(harness.outbox.deliver(harness.sinks[1]))
    list(harness.outbox.deliver(harness.sinks[0]))
    assert harness.read_alerts() == harness.detect_expected_alerts()
    (harness.directory / "copy").unlink()
    harness.start()
    assert list(harness.outbox.deliver(harness.sinks[0])) == []
    harness.poll_after()
    assert harness.read_alerts("copy") == harness.detect_expected_alerts()


def test_new_model_resumes_from_the_checkpoint(harness, parts):
    harness.write_captures(parts)
    harness.poll_after(10)
    harness.bundle = replace(harness.bundle, version="next")
    harness.start()
    harness.poll_until_idle()
    assert len({get_metadata(line, "model") for line in harness.read_alerts()}) == 2
    assert drop_metadata(harness.read_alerts(), "model") == drop_metadata(
        harness.detect_expected_alerts(), "model"
    )


def test_changed_settings_flush_open_incidents_without_loss(harness, parts):
    harness.write_captures(parts[:2])
    expected = harness.detect_expected_alerts()
    harness.write_input("2.pcap", parts[2][:24])
    harness.poll_after(10)
    harness.bundle = replace(
        harness.bundle, reader_settings=ReaderSettings(flows=FlowSettings(payload_bytes=64))
    )
    harness.start(incident_window=60)
    harness.poll_after()
    assert harness.read_alerts() == expected


def test_state_of_removed_files_and_streams_is_deleted(harness, parts):
    harness.write_captures(parts, "east")
    harness.poll_until_idle()
    for path in (harness.input_directory / "east").iterdir():
        path.unlink()
    harness.poll_after(MISSING_FILE_RETENTION_SECONDS)
    assert [checkpoint.cursor["files"] for checkpoint in load_checkpoints(harness.state)] == [[]]
    harness.poll_after(STREAM_RETENTION_SECONDS)
    assert not Storage().list(str(harness.directory / "state/streams"))


def test_second_service_takes_ownership_from_the_first(harness):
    first_poller = harness.poller
    harness.start()
    with pytest.raises(StateError, match="another service"):
        first_poller.poll()
    assert harness.poller.poll() is False


def test_damaged_checkpoint_raises_an_error_with_its_name(harness, parts):
    harness.write_captures(parts)
    harness.poll_after(10)
    [checkpoint] = (harness.directory / "state/streams").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-40])
    with pytest.raises(StateError, match=checkpoint.name):
        harness.start()


def test_sinks_and_state_inside_an_input_are_not_read(harness, parts, caplog):
    harness.input_directory = harness.directory
    harness.start()
    harness.write_captures(parts, "east")
    harness.poll_until_idle()
    harness.poll_until_idle()
    assert harness.read_alerts() == harness.detect_expected_alerts("east")
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
