"""A killed training run resumes from its checkpoints and produces a bit-identical model."""

from dataclasses import replace

import pytest

from idscore.api.model import CANDIDATE_NAMES
from idscore.errors import UnavailableError
from idscore.models.base import fit_or_restore
from idscore.models.checkpoints import TrainingCheckpoints, shutdown_requested
from idscore.models.training.ensemble_selection import select_ensemble
from idscore.storage.router import Storage
from tests.tables import build_root_task

TINY_MODEL_SETTINGS = {
    "epochs": 1,
    "fc": {"widthPercent": 5},
    "cnn": {"widthPercent": 2},
    "lstm": {"widthPercent": 3},
}


class EvictedError(Exception):
    """Simulates the eviction of the training pod."""


class EvictAfterWriteStorage(Storage):
    def write(self, url, data):
        super().write(url, data)
        raise EvictedError


class FullStorage(Storage):
    def write(self, url, data):
        raise UnavailableError(f"{url}: full")


def open_checkpoints(directory, storage_class=Storage, device="cpu", min_step_seconds=0):
    return TrainingCheckpoints.open(storage_class(), str(directory), device, min_step_seconds)


def fit_with_checkpoints(task, estimator_name, checkpoints):
    """Return the serialized model and its training metadata."""
    task = replace(task, checkpoints=checkpoints, training_metadata={})
    return fit_or_restore(task, estimator_name).dump(), task.training_metadata


@pytest.mark.parametrize("name", ["network", "content", "fc", "cnn", "lstm"])
def test_interrupted_network_resumes_at_next_step_with_identical_result(name, tmp_path, monkeypatch):
    task, _ = build_root_task(name in ("network", "content"), rows=600, **TINY_MODEL_SETTINGS)
    expected = fit_with_checkpoints(task, name, TrainingCheckpoints())
    with monkeypatch.context() as patch, pytest.raises(EvictedError):
        shutdown_flags = iter([False] * 40 + [True])
        patch.setattr(shutdown_requested, "is_set", lambda: next(shutdown_flags))
        fit_with_checkpoints(task, name, open_checkpoints(tmp_path, EvictAfterWriteStorage))
    checkpoints = open_checkpoints(tmp_path)
    assert fit_with_checkpoints(task, name, checkpoints) == expected
    assert checkpoints.resumed_steps[0].startswith("at step 41 of ")


def test_select_ensemble_restores_completed_trials_and_refits_of_every_estimator(tmp_path):
    task, test_set = build_root_task(rows=400, candidates=list(CANDIDATE_NAMES), **TINY_MODEL_SETTINGS)

    def run_selection(checkpoints):
        selection = select_ensemble(replace(task, checkpoints=checkpoints), [], None)
        logits = list(selection.ensemble.predict_logits(test_set.rows))
        return selection.ensemble.dump("a"), selection.trials.dump("b"), selection.training_metadata, logits

    expected = run_selection(open_checkpoints(tmp_path))
    ensemble_files, trial_files, metadata, _ = expected
    checkpoints = open_checkpoints(tmp_path)
    assert run_selection(checkpoints) == expected
    assert {f"trial {name}" for name in metadata} < set(checkpoints.resumed_steps)
    assert len(checkpoints.resumed_steps) == len(ensemble_files) + len(trial_files) - 2
    checkpoints.clear()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "corrupt_data", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"?"]
)
def test_corrupt_checkpoint_is_ignored(corrupt_data, tmp_path):
    open_checkpoints(tmp_path).load_or_compute_indices(lambda: [1])
    assert open_checkpoints(tmp_path).load_or_compute_indices(lambda: [2]) == [1]
    (path,) = tmp_path.iterdir()
    path.write_bytes(corrupt_data(path.read_bytes()))
    checkpoints = open_checkpoints(tmp_path)
    assert (checkpoints.load_or_compute_indices(lambda: [3]), checkpoints.resumed_steps) == ([3], [])


def test_checkpoint_of_other_release_is_logged_and_not_deleted(tmp_path, caplog):
    (tmp_path / "99.0.0_cpu.checkpoint").write_bytes(b"other release")
    checkpoints = open_checkpoints(tmp_path)
    assert checkpoints.load_or_compute_indices(lambda: [1]) == [1] and len(list(tmp_path.iterdir())) == 2
    checkpoints.clear()
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"other release"]
    assert "idscore 99.0.0" in caplog.text


def test_cpu_run_ignores_gpu_checkpoint(tmp_path):
    open_checkpoints(tmp_path, device="cuda").load_or_compute_indices(lambda: [1])
    assert open_checkpoints(tmp_path).load_or_compute_indices(lambda: [2]) == [2]


def test_checkpoint_write_error_does_not_abort_training(tmp_path):
    assert open_checkpoints(tmp_path, FullStorage).load_or_compute_indices(lambda: [1]) == [1]


def test_step_below_min_step_seconds_writes_no_checkpoint(tmp_path):
    open_checkpoints(tmp_path, min_step_seconds=3600).load_or_compute_indices(lambda: [1])
    assert not list(tmp_path.iterdir())
