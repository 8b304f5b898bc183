import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from idscore.evaluation.classification_metrics import (
    compute_confusion_matrix,
    compute_metrics,
    format_percent,
)
from idscore.evaluation.predictions import LabelledPredictions

CLASSES = ["benign", "flood", "scan", "rare", "new"]


@given(st.integers(0, 1000))
def test_metrics_match_scikit_learn_with_tied_scores_and_duplicates(seed):
    rng = np.random.default_rng(seed)
    actual = np.r_[rng.choice([0, 0, 0, 1, 2, 4], 400), 3, 3]
    predicted = np.where(rng.random(402) < 0.7, actual % 4, rng.integers(4, size=402))
    predictions = LabelledPredictions(
        rng.normal(2 * (actual > 0)).round(1), predicted, actual, rng.integers(1, 6, 402)
    )
    result = compute_metrics(predictions, 1.0, CLASSES, 4)
    scores, predicted, actual = (
        array.repeat(predictions.counts) for array in (predictions.scores, predicted, actual)
    )
    is_attack, alerts, is_trained_class = actual > 0, scores > 1, actual < 4
    for name in ("recall", "precision", "accuracy", "f1"):
        assert getattr(result, name) == pytest.approx(getattr(metrics, f"{name}_score")(is_attack, alerts))
    assert result.false_alerts_per_million == pytest.approx(1e6 * alerts[~is_attack].mean())
    assert result.pr_auc == pytest.approx(metrics.average_precision_score(is_attack, scores))
    expected_macro_f1 = metrics.f1_score(
        actual[is_trained_class], predicted[is_trained_class], labels=[0, 1, 2], average="macro"
    )
    assert result.macro_f1 == pytest.approx(expected_macro_f1)
    rates, recalls, _ = metrics.roc_curve(is_attack, scores, drop_intermediate=False)
    for rate, recall in result.recall_at_false_positive_rate.items():
        assert recall == pytest.approx(recalls[rates <= float(rate)].max())
    assert (compute_confusion_matrix(predictions, 5) == metrics.confusion_matrix(actual, predicted)).all()
    assert result.families["scan"].recall == pytest.approx(alerts[actual == 2].mean())
    assert [name for name, family in result.families.items() if not family.seen_in_training] == ["new"]


@pytest.mark.parametrize(("label", "recall", "rate"), [(0, None, 0.25), (1, 0.25, None)])
def test_single_class_gives_none_for_undefined_metrics(label, recall, rate):
    classes = np.full(4, label)
    result = compute_metrics(
        LabelledPredictions(np.arange(4.0), classes, classes, np.full(4, 10)), 2.0, CLASSES, 4
    )
    assert (result.recall, result.false_positive_rate) == (recall, rate)
    assert {result.precision, result.f1, result.pr_auc, result.macro_f1} == {None}


def test_format_percent_does_not_round_to_zero_or_hundred():
    assert [format_percent(fraction) for fraction in (0, 2e-7, 0.5, 1 - 3e-6)] == [
        "0%",
        "0.000020%",
        "50.00%",
        "99.99970%",
    ]
