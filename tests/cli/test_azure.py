"""Training and serving with sources, artifacts, inputs, state and alerts all on Azurite."""

import os

import pytest

from tests.polling import wait_until
from tests.service.process import build_pod_environment, run_service_process
from tests.service.traffic import get_metadata, read_alert_lines
from tests.tables import run_idscore, write_manifest, write_traffic


@pytest.mark.services
def test_detector_is_built_and_served_from_azure_container(azurite, tmp_path):
    bucket, storage = azurite.create_bucket(), azurite.storage
    storage.write(f"{bucket}/tables/train.csv", write_traffic(tmp_path / "train.csv", rows=1500).read_bytes())
    manifest = write_manifest(
        tmp_path / "office.yaml",
        [{"url": f"{bucket}/tables/"}],
        dataset={"storage": {"url": f"{bucket}/ids", "endpoint": azurite.endpoint}},
        tree={"maxNodes": 1},
    )
    # Simulate a pod whose Secret contains a SAS token: only the spec has the correct endpoint.
    secret = {"AZURE_STORAGE_KEY": "", "AZURE_STORAGE_SAS_TOKEN": azurite.create_sas_token(bucket)}
    secret["AZURE_STORAGE_SERVICE_ENDPOINT"] = "http://127.0.0.1:1"
    bundle = run_idscore("run", manifest, env=os.environ | secret).stdout.strip()
    assert bundle.startswith(f"{bucket}/ids/detectors/")

    locations = {"inputs": [{"url": f"{bucket}/sensors/"}], "sinks": [{"url": f"{bucket}/alerts/"}]}
    pod_environment = build_pod_environment(
        f"{bucket}/ids", azurite.endpoint, pollInterval=1, flushAfter=1, **locations
    )
    live_csv = write_traffic(tmp_path / "live.csv", rows=200, seed=1).read_bytes()
    with run_service_process(tmp_path, bundle, **pod_environment, **secret):
        storage.write(f"{bucket}/sensors/east/0.csv", live_csv)
        expected = run_idscore("detect", bundle, f"{bucket}/sensors/east").stdout.encode().splitlines()
        assert "Flood" in {get_metadata(line, "family") for line in expected}
        wait_until(
            lambda: sorted(read_alert_lines(storage, f"{bucket}/alerts")) == sorted(expected),
            timeout_seconds=600,
        )
    assert storage.list(f"{bucket}/ids/state/acme/office/streams")
