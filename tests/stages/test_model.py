"""Eviction of a training pod, simulated by sending SIGTERM to a subprocess."""

import json
import os
import subprocess

import pytest

from idscore.api.manifests import load_manifests
from idscore.api.model import ModelSpec
from idscore.api.stage_request import STAGE_REQUEST_VARIABLE, StageRequest
from idscore.engines.local import LocalEngine
from idscore.retention.purge import PurgePlan
from idscore.stages.dataset.build import build_dataset
from idscore.stages.pipeline import open_repository
from idscore.stages.tree import build_tree
from tests.polling import wait_until
from tests.tables import build_idscore_command, run_idscore, write_manifest, write_traffic


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_training_resumed_after_sigterm_produces_identical_model(tmp_path):
    source_path = write_traffic(tmp_path / "traffic.csv")
    specs = load_manifests([write_manifest(tmp_path / "m.yaml", [{"url": str(source_path)}])])
    storage = specs.datasets["office"].storage
    repository = open_repository(storage)
    dataset = build_dataset(specs.datasets["office"], repository, LocalEngine())
    tree = build_tree(specs.trees["office"], dataset, repository, LocalEngine())
    spec = ModelSpec(treeRef={"name": "office"}, node="root", candidates=["network"], epochs=1000)
    request = StageRequest(storage=storage, model=spec, parents=[tree.ref], claim="uid-a.1")
    termination_log = tmp_path / "termination-log"
    environment = os.environ | {
        STAGE_REQUEST_VARIABLE: request.model_dump_json(),
        "IDSCORE_TERMINATION_LOG": str(termination_log),
    }

    def run_training():
        log = run_idscore("stage", env=environment).stderr
        return log, repository.open(json.loads(termination_log.read_text())["artifact"])

    def has_trial_checkpoint():
        assert process.poll() is None
        return any(tmp_path.glob("store/models/*/checkpoints/*trial*"))

    with subprocess.Popen(build_idscore_command("stage"), env=environment) as process:
        wait_until(has_trial_checkpoint, timeout_seconds=600, poll_interval_seconds=0.05)
        process.terminate()
    assert process.returncode == 143
    log, resumed_model = run_training()
    assert "Resumed from a checkpoint" in log and " at step " in resumed_model.summary["resumed"]
    assert not list(tmp_path.glob("store/models/*/checkpoints/*"))

    repository.storage.delete(resumed_model.url)
    _, uninterrupted_model = run_training()
    assert "resumed" not in uninterrupted_model.summary
    assert uninterrupted_model.manifest["files"] == resumed_model.manifest["files"]
    assert not PurgePlan.from_url(repository.storage, repository.url).remaining_files
