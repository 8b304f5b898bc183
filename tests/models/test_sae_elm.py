from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV

from idscore.models.estimators import sae_elm
from idscore.models.inference.sae_elm_classifier import build_inputs
from idscore.models.training.sae_elm_training import (
    RIDGE_PENALTIES,
    SPARSITY_WEIGHT,
    compute_autoencoder_loss,
    fit_ridge,
)
from tests.models.devices import DEVICES
from tests.tables import build_root_task, encode_traffic_examples, generate_traffic


def test_autoencoder_loss_matches_reference_value():
    # The code is sigmoid(0) = 1/2, which the tied weights decode to sigmoid(±ln 3) = 3/4 and 1/4.
    weights = torch.tensor([[2.0], [-2.0]]) * np.log(3)
    loss = compute_autoencoder_loss(torch.ones(1, 2), weights, torch.zeros(1), torch.zeros(2), 0.25)
    divergence = 0.25 * np.log(0.5) + 0.75 * np.log(1.5)
    assert loss.item() == pytest.approx(1 / 16 + 9 / 16 + SPARSITY_WEIGHT * divergence)


@pytest.mark.parametrize("device", DEVICES)
def test_ridge_coefficients_and_leave_one_out_predictions_match_scikit_learn(device):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(50, 12)), rng.uniform(1, 3, 50)
    targets = rows @ rng.normal(size=(12, 2)) + rng.normal(size=(50, 2))
    design, *tensors = (torch.tensor(array, device=device) for array in (rows, targets, weights))
    coefficients, predictions, penalty = fit_ridge(design.__getitem__, *tensors, block_rows=16)
    reference = RidgeCV(RIDGE_PENALTIES, fit_intercept=False).fit(rows, targets, weights)
    assert penalty == reference.alpha_ and coefficients.cpu().numpy() == pytest.approx(reference.coef_.T)
    holdout_model = RidgeCV([penalty], fit_intercept=False).fit(rows[:-1], targets[:-1], weights[:-1])
    assert predictions[-1].tolist() == pytest.approx(holdout_model.predict(rows[-1:])[0])


@pytest.mark.parametrize("sparsity", [0.1, 0.25])
def test_sae_elm_reaches_target_sparsity_with_calibrated_logits(sparsity):
    task, test_set = build_root_task(rows=20_000, epochs=1, sae_elm={"sparsity": sparsity, "hiddenUnits": 64})
    model = sae_elm.fit_model(task)
    inputs = build_inputs(test_set.rows, model.level_counts, model.is_category, len(model.code_weights))
    codes = expit(inputs @ model.code_weights + model.code_bias)
    assert codes.mean(axis=0) == pytest.approx(sparsity, abs=0.03)
    # On calibrated log-odds, logistic regression finds slope 1 and intercept 0.
    holdout = encode_traffic_examples(generate_traffic(20_000, seed=3), task.encoder)
    regression = LogisticRegression().fit(model.predict_logits(holdout.rows)[:, None], holdout.is_attack)
    assert regression.coef_.item() == pytest.approx(1, abs=0.1) and abs(regression.intercept_.item()) < 0.15


def test_binary_sae_elm_stays_within_small_budget():
    task, test_set = build_root_task(True)
    train = replace(task.train, classes=task.train.is_attack.astype(np.int32))
    task = replace(task, train=train, class_count=2, budget=2e8)
    model, metadata = sae_elm.fit_model(task), task.training_metadata
    autoencoder_cost = metadata["steps"] * 5 * 256 * model.code_weights.size
    head_cost = (2 * metadata["rows"] + 10 * metadata["hiddenUnits"]) * metadata["hiddenUnits"] ** 2
    assert autoencoder_cost + head_cost <= task.budget and metadata["rows"] < len(train)
    assert ((model.predict_logits(test_set.rows) > 0) == test_set.is_attack).mean() > 0.85
