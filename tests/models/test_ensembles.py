from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from idscore.evaluation.loss_and_threshold import compute_log_loss
from idscore.models.estimators import network
from idscore.models.node_ensemble import DECISIVE_FAMILY_MARGIN, EnsembleMember, NodeEnsemble
from idscore.models.training.ensemble_selection import fit_ensemble_weights, select_ensemble
from tests.tables import build_root_task


@pytest.mark.parametrize("can_decide", [True, False])
def test_predict_family_skips_other_members_only_for_flagged_estimator_above_margin(can_decide):
    task, test_set = build_root_task()
    model, rows = network.fit_model(task), test_set.rows
    logits = np.sort(model.predict_family_logits(rows), axis=1)
    margins = logits[:, -1] - logits[:, -2]
    scale = np.float32(DECISIVE_FAMILY_MARGIN / np.median(margins) * 1.0001)
    model = replace(model, head_weights=model.head_weights * scale, head_bias=model.head_bias * scale)
    inverted = SimpleNamespace(predict_family_logits=lambda rows: -10 * model.predict_family_logits(rows))
    # Both estimators produce an EmbeddingNetwork, but only "network" sets CAN_DECIDE_FAMILY.
    name = "network" if can_decide else "content"
    members = {"boosted": EnsembleMember(inverted, 0, 0.5), name: EnsembleMember(model, 1, 0.5)}
    classes = NodeEnsemble(members, []).predict_family(rows)
    is_network_prediction = classes == 1 + model.predict_family_logits(rows).argmax(axis=1)
    is_decisive = margins * scale >= DECISIVE_FAMILY_MARGIN
    assert 0 < is_decisive.sum() < len(is_decisive)
    assert is_network_prediction.tolist() == (is_decisive & can_decide).tolist()


def test_fit_ensemble_weights_recovers_true_weights_and_omits_noise():
    first, second, noise = np.random.default_rng(0).normal(size=(3, 500))
    target = 0.75 * first + 0.25 * second
    outputs = {"a": first, "b": second, "c": noise}
    assert fit_ensemble_weights(outputs, lambda mean: ((mean - target) ** 2).sum()) == {"a": 0.75, "b": 0.25}


def test_select_ensemble_at_root_refits_ensemble_but_not_trials_on_validation_rows():
    task, _ = build_root_task(candidates=["boosted"])
    selection = select_ensemble(task, [], None)
    ensemble_loss, trial_loss = (
        compute_log_loss(model.predict_logits(task.validation.rows), task.validation.is_attack)
        for model in (selection.ensemble, selection.trials)
    )
    assert ensemble_loss < trial_loss / 2
