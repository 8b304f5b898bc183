"""Contract tests, run for every module in idscore/models/estimators/."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from idscore.api.model import CANDIDATE_NAMES
from idscore.models.base import import_estimator, is_payload_required
from tests.models.devices import DEVICES
from tests.tables import build_root_task

SMALL_MODEL_SETTINGS = {
    "epochs": 6,
    "fc": {"widthPercent": 20},
    "cnn": {"widthPercent": 3},
    "lstm": {"widthPercent": 10},
}
"""ModelTemplate settings that keep the tests of expensive estimators fast."""


@pytest.fixture(scope="module", params=CANDIDATE_NAMES)
def estimator_name(request):
    return request.param


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module", params=[False, True], ids=["table", "payloads"])
def training_run(request, estimator_name, device):
    """(estimator module, task, fitted model, test set)."""
    task, test_set = build_root_task(request.param, rows=1500, device=device, **SMALL_MODEL_SETTINGS)
    estimator = import_estimator(estimator_name)
    return estimator, task, estimator.fit_model(task), test_set


def compute_accuracy(model, examples):
    return ((model.predict_logits(examples.rows) > 0) == examples.is_attack).mean()


def test_fitted_model_classifies_attacks_and_families_accurately(training_run):
    _, _, model, test_set = training_run
    assert compute_accuracy(model, test_set) > 0.9
    attacks = test_set.take(np.flatnonzero(test_set.is_attack))
    if (family_logits := model.predict_family_logits(attacks.rows)) is not None:
        assert family_logits.shape == (len(attacks), 2)
        assert (1 + family_logits.argmax(axis=1) == attacks.classes).mean() > 0.9


def test_loaded_model_returns_identical_logits_in_any_batch(training_run):
    estimator, _, model, test_set = training_run
    loaded_model, expected = estimator.load_model(model.dump()), model.predict_logits(test_set.rows)
    for rows in (np.arange(0), np.array([700]), np.arange(3, 600, 2)):
        assert loaded_model.predict_logits(test_set.rows.take(rows)).tolist() == expected[rows].tolist()


def test_missing_unknown_and_extreme_values_give_finite_logits(training_run):
    _, task, model, test_set = training_run
    values, is_category = test_set.rows.values.copy(), task.encoder.is_category
    values[is_category], values[~is_category, :300], values[~is_category, 300:600] = 3, np.nan, -1e30
    assert np.isfinite(model.predict_logits(task.encoder.encode_values(values, test_set.rows.bags))).all()


def test_estimator_that_reads_payload_bytes_sets_reads_bytes(training_run, estimator_name):
    _, _, model, test_set = training_run
    zeroed_rows = replace(test_set.rows, payload_prefixes=np.zeros_like(test_set.rows.payload_prefixes))
    if not is_payload_required([estimator_name]):
        assert model.predict_logits(zeroed_rows).tolist() == model.predict_logits(test_set.rows).tolist()


def test_fit_on_small_cluster_without_one_family_or_validation_rows_is_accurate(training_run):
    estimator, task, root_model, test_set = training_run
    train = task.train.take(np.flatnonzero(task.train.classes != 2)[:200])
    validation = task.validation.take(np.arange(0))
    cluster_task = replace(task, train=train, validation=validation, root_model=root_model, is_root=False)
    model = estimator.fit_model(cluster_task)
    assert compute_accuracy(model, test_set.take(np.flatnonzero(test_set.classes != 2))) > 0.9


def test_refit_from_trial_model_is_deterministic_and_accurate(training_run):
    estimator, task, model, test_set = training_run
    refit_task = replace(task, trial_model=model, device="cpu")
    first, second = estimator.fit_model(refit_task), estimator.fit_model(refit_task)
    assert first.dump() == second.dump() and compute_accuracy(first, test_set) > 0.9


def test_load_model_imports_no_training_library(training_run, estimator_name, tmp_path):
    _, _, model, _ = training_run
    (tmp_path / "model").write_bytes(model.dump())
    script = (
        "import sys; from idscore.models.base import import_estimator;"
        f"import_estimator({estimator_name!r}).load_model(open(sys.argv[1], 'rb').read());"
        "assert not {'torch', 'lightgbm', 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"]).returncode == 0
