import json
import os
import subprocess
from pathlib import Path

import pytest

from idscore.api.manifests import load_manifests
from idscore.api.stage_request import DatasetSummary, FailureMessage, StageRequest
from tests.polling import wait_until
from tests.tables import build_idscore_command, run_idscore, write_manifest, write_traffic


@pytest.fixture
def manifest(tmp_path):
    write_traffic(tmp_path / "flows.csv")
    return write_manifest(
        tmp_path / "office.yaml", [{"url": "flows.csv"}], tree={"modelTemplate": {"gpus": 1}}
    )


def get_file_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


def read_model_version(result):
    (bundle_path,) = Path(result.stdout.strip()).glob("*/bundle.json")
    return json.loads(bundle_path.read_text())["version"]


def test_killed_run_resumes_and_finished_run_rebuilds_nothing(manifest, tmp_path):
    store, cpu_environment = tmp_path / "store", os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(
        build_idscore_command("run", manifest), stderr=subprocess.DEVNULL, env=cpu_environment
    ) as process:
        wait_until(
            lambda: process.poll() is not None or list(store.glob("models/*/manifest-*")),
            timeout_seconds=600,
            poll_interval_seconds=0.01,
        )
        process.kill()
    assert not list(store.glob("detectors/*/manifest-*"))
    finished_mtimes = get_file_mtimes(store / "datasets") | get_file_mtimes(store / "trees")

    resumed_run = run_idscore("run", manifest, env=cpu_environment)
    assert (
        "IDSDataset office (up to date)" in resumed_run.stderr
        and "ClusterTree office (resumed)" in resumed_run.stderr
    )
    assert "modelTemplate.gpus is set but no GPU was found" in resumed_run.stderr
    assert get_file_mtimes(store / "datasets") | get_file_mtimes(store / "trees") == finished_mtimes
    assert read_model_version(resumed_run) == read_model_version(
        run_idscore("run", manifest, "--store", tmp_path / "other", env=cpu_environment)
    )

    mtimes_before = get_file_mtimes(store)
    repeated_run = run_idscore("run", manifest)
    assert get_file_mtimes(store) == mtimes_before and repeated_run.stdout == resumed_run.stdout
    assert repeated_run.stderr.count("(up to date)") == 3

    manifest.write_text(manifest.read_text().replace("  treeRef:", "  falsePositiveRate: 0.05\n  treeRef:"))
    assert run_idscore("run", manifest).stderr.count("(up to date)") == 2
    assert {path.relative_to(store).parts[0] for path in get_file_mtimes(store).keys() - mtimes_before} == {
        "detectors"
    }


def test_stage_writes_summary_or_failure_to_termination_log(manifest, tmp_path):
    spec, termination_log = load_manifests([manifest]).datasets["office"], tmp_path / "termination-log"
    request_json = StageRequest(storage=spec.storage, dataset=spec).model_dump_json()
    environment = os.environ | {"IDSCORE_WORK": request_json, "IDSCORE_TERMINATION_LOG": str(termination_log)}
    run_idscore("stage", env=environment)
    assert DatasetSummary.model_validate_json(termination_log.read_text()).rows == 3000

    (tmp_path / "flows.csv").unlink()
    run_idscore("stage", env=environment, status=3)
    failure = FailureMessage.model_validate_json(termination_log.read_text())
    assert "flows.csv" in failure.error and not failure.retryable
