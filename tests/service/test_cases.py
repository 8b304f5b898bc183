"""The service's cases, as read by a dataset with the same storage."""

import json
from datetime import UTC, date, datetime, timedelta
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from idscore.api.dataset import DatasetSpec
from idscore.artifacts.repository import ArtifactRepository
from idscore.engines.local import LocalEngine
from idscore.errors import InputError, UnavailableError
from idscore.features.splitting import SPLITS
from idscore.feedback.case_expiry import expire_payloads
from idscore.feedback.case_store import read_records
from idscore.feedback.relabelling import MISSING_COLUMNS_SKIP_REASON, UNCLEARED_SKIP_REASON
from idscore.records.schema import FLOW_PAYLOADS
from idscore.service.supervisor import Supervisor
from idscore.stages.dataset.build import build_dataset
from idscore.stages.dataset.partition_reader import read_split
from idscore.storage.router import Storage
from idscore.synthetic.demo import LIVE_ATTACKERS
from tests.polling import wait_until
from tests.service.traffic import get_metadata

SCANNER = LIVE_ATTACKERS["port-scan"]


def build_retraining_rows(harness, **settings):
    """Build a dataset that labels the input benign. Return its rows, and the number of excluded records."""
    sources = [{"url": str(harness.input_directory), "label": "benign"}]
    spec = DatasetSpec(storage={"url": str(harness.directory)}, sources=sources, **settings)
    dataset = build_dataset(spec, ArtifactRepository(Storage(), str(harness.directory)), LocalEngine())
    parts = [
        part for split in SPLITS for part in read_split(dataset, split, ["src_ip", "label", "row_count"])
    ]
    return pa.concat_tables(parts).to_pylist(), dataset.details["tally"]["skipped"].get(
        UNCLEARED_SKIP_REASON, 0
    )


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, UnavailableError, InputError])
def test_failure_while_writing_cases_loses_no_alert_or_case(harness, parts, error_class):
    write_counter = count()

    def raise_error(url):
        if "/cases/" in url and next(write_counter) == 1:  # Between the records and their index.
            raise error_class("injected")

    harness.write_captures(parts)
    harness.storage.hooks.append(raise_error)
    with pytest.raises(KeyboardInterrupt if error_class is KeyboardInterrupt else UnavailableError):
        harness.poll_until_idle()
    if error_class is KeyboardInterrupt:
        harness.start()
    harness.poll_until_idle()
    alerts = sorted(set(harness.read_alerts()))
    assert alerts == harness.detect_expected_alerts()

    scans = [line for line in alerts if json.loads(line)["src_ip"] == SCANNER]
    verdicts = [{"incident": get_metadata(line, "incident_id"), "label": "worm"} for line in scans]
    rows, excluded_count = build_retraining_rows(harness, verdicts=verdicts)
    assert {row["label"] for row in rows if row["src_ip"] == SCANNER} == {"worm"}
    assert (
        excluded_count
        >= sum(int(get_metadata(line, "flow_count")) for line in alerts if line not in scans)
        > 0
    )


def test_suppressed_scanner_is_excluded_from_retraining(harness, parts):
    harness.start(suppress=[{"name": "scanner", "sources": [SCANNER]}])
    harness.write_captures(parts)
    harness.poll_until_idle()
    assert harness.read_alerts() and SCANNER not in {
        json.loads(line)["src_ip"] for line in harness.read_alerts()
    }
    assert SCANNER not in {row["src_ip"] for row in build_retraining_rows(harness)[0]}


@pytest.fixture
def cases(harness, parts):
    harness.write_captures(parts)
    harness.poll_until_idle()
    return harness.directory / "state/cases"


def find_incidents_with_payloads(cases):
    files = [path for path in cases.glob("*/*.parquet") if not path.name.startswith("incidents-")]
    rows = (row for path in files for row in pq.read_table(path).to_pylist())
    return {row["incident_id"] for row in rows if any(row[name] for name in FLOW_PAYLOADS)}


def test_expiry_retains_payloads_with_verdicts_and_does_not_change_training(harness, cases):
    reviewed_id, late_id, *_ = sorted(find_incidents_with_payloads(cases))
    verdicts = [{"incident": reviewed_id, "label": "worm"}]
    expected_rows = build_retraining_rows(harness, verdicts=verdicts)
    assert not any(expire_payloads(Storage(), str(cases), date.max))
    assert find_incidents_with_payloads(cases) == {reviewed_id}
    assert build_retraining_rows(harness, verdicts=verdicts) == expected_rows

    verdicts.append({"incident": late_id, "label": "late"})
    assert "late" in {row["label"] for row in build_retraining_rows(harness, verdicts=verdicts)[0]}
    assert any(
        MISSING_COLUMNS_SKIP_REASON in path.read_text()
        for path in harness.directory.glob("datasets/*/manifest-*")
    )


def test_service_expires_only_days_older_than_case_payload_days(harness, cases):
    today, (records_path, *_) = datetime.now(UTC).date(), cases.glob("*/records-*")
    old_path, recent_path = (cases / str(today - timedelta(days)) / records_path.name for days in (91, 89))
    for copy_path in (old_path, recent_path):
        Storage().write(str(copy_path), records_path.read_bytes())
    supervisor = Supervisor(harness.bundle, Storage(), harness.serving, harness.state.url, harness.metrics)
    supervisor.start()
    wait_until(lambda: not old_path.exists())
    supervisor.stop()
    assert not old_path.exists() and recent_path.exists() and not supervisor.get_failure()
    assert sum(map(len, read_records(Storage(), str(old_path)))) == len(pq.read_table(recent_path))


def test_damaged_case_is_reported_and_other_cases_still_expire(cases):
    damaged_path, intact_path, *_ = sorted(cases.glob("*/records-*"))
    damaged_path.write_bytes(b"cut")
    (error,) = filter(None, expire_payloads(Storage(), str(cases), date.max))
    assert str(damaged_path) in str(error) and list(cases.glob("*/records-*")) == [damaged_path]

    expired_path = intact_path.with_name(intact_path.name.replace("records-", "expired-"))
    data = bytearray(expired_path.read_bytes())
    data[60:64] = bytes(byte ^ 1 for byte in data[60:64])
    expired_path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        list(read_records(Storage(), str(intact_path)))
