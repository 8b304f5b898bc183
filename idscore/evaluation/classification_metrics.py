"""Classification metrics on labelled records. Duplicate records count, and an undefined metric is None."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from idscore.evaluation.predictions import LabelledPredictions

REPORTED_FALSE_POSITIVE_RATES = (0.0001, 0.001, 0.01, 0.05)
MIN_CLASS_RECORDS = 20
"""A class with fewer records is excluded from macro-F1."""


@dataclass(frozen=True)
class ThresholdCurve:
    """Cumulative alert counts as the threshold decreases through each distinct score, starting at 0."""

    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def from_predictions(cls, predictions: LabelledPredictions) -> ThresholdCurve:
        """Build the curve, weighting each row by its record count."""
        ranks = np.unique(-predictions.scores, return_inverse=True)[1] + 1
        masks = predictions.is_attack, ~predictions.is_attack
        return cls(*(np.bincount(ranks, predictions.counts * mask, 1).cumsum() for mask in masks))

    @property
    def has_both_classes(self) -> bool:
        return bool(self.true_positives[-1] and self.false_positives[-1])

    @property
    def recall(self) -> np.ndarray:
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> np.ndarray:
        return self.false_positives / self.false_positives[-1]

    @property
    def precision(self) -> np.ndarray:
        return np.r_[1, self.true_positives[1:] / (self.true_positives + self.false_positives)[1:]]

    def compute_average_precision(self) -> float:
        """Return the area under the precision-recall curve, as a step function."""
        return float(np.diff(self.recall) @ self.precision[1:])

    def get_recall_at_rate(self, max_rate: float) -> float:
        """Return the highest recall whose false-positive rate is at most `max_rate`."""
        return float(self.recall[np.searchsorted(self.false_positive_rate, max_rate, side="right") - 1])


@dataclass(frozen=True)
class FamilyMetrics:
    """The detection metrics of one attack family."""

    record_count: int
    missed_count: int
    recall: float
    seen_in_training: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics under their keys in `idscore evaluate --json`."""
        return {
            "records": self.record_count,
            "missed": self.missed_count,
            "recall": self.recall,
            "seen_in_training": self.seen_in_training,
        }


@dataclass(frozen=True)
class ClassificationMetrics:
    """A detector's metrics at its threshold. Counts are of records, and attacks are the positive class."""

    attack_count: int
    benign_count: int
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    recall: float | None
    false_positive_rate: float | None
    false_alerts_per_million: float | None
    """Per million benign records."""
    accuracy: float | None
    precision: float | None
    f1: float | None
    pr_auc: float | None
    macro_f1: float | None
    recall_at_false_positive_rate: dict[str, float | None]
    families: dict[str, FamilyMetrics]

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics under their keys in `idscore evaluate --json`."""
        return {
            "attacks": self.attack_count,
            "benign": self.benign_count,
            "true_positives": self.true_positives,
            "false_positives": self.false_positives,
            "false_negatives": self.false_negatives,
            "true_negatives": self.true_negatives,
            "recall": self.recall,
            "false_positive_rate": self.false_positive_rate,
            "false_alerts_per_million": self.false_alerts_per_million,
            "accuracy": self.accuracy,
            "precision": self.precision,
            "f1": self.f1,
            "pr_auc": self.pr_auc,
            "macro_f1": self.macro_f1,
            "recall_at_false_positive_rate": dict(self.recall_at_false_positive_rate),
            "families": {name: family.to_dict() for name, family in self.families.items()},
        }


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def compute_confusion_matrix(predictions: LabelledPredictions, class_count: int) -> np.ndarray:
    """Return the record counts, with shape (actual class, predicted class)."""
    cell_indices = predictions.actual.astype(np.int64) * class_count + predictions.predicted
    return np.bincount(cell_indices, predictions.counts, class_count**2).reshape(class_count, class_count)


def compute_macro_f1(predictions: LabelledPredictions, trained_class_count: int) -> float | None:
    """Return the mean F1 of the trained classes with at least MIN_CLASS_RECORDS, or None without two such.

    The trained classes are the first `trained_class_count`. Records of other classes are ignored.
    """
    counts = predictions.counts * (predictions.actual < trained_class_count)
    actual_counts, predicted_counts, correct_counts = (
        np.bincount(classes, weights, trained_class_count)[:trained_class_count]
        for classes, weights in (
            (predictions.actual, counts),
            (predictions.predicted, counts),
            (predictions.actual, counts * (predictions.actual == predictions.predicted)),
        )
    )
    is_included = actual_counts >= MIN_CLASS_RECORDS
    if is_included.sum() < 2:
        return None
    return float(np.mean(2 * correct_counts[is_included] / (actual_counts + predicted_counts)[is_included]))


def compute_metrics(
    predictions: LabelledPredictions, threshold: float, classes: list[str], trained_class_count: int
) -> ClassificationMetrics:
    """Compute the metrics of alerting on scores above `threshold`.

    `classes` names the class indices of `predictions`. The first `trained_class_count` occurred in training.
    """
    record_counts, alert_counts = (
        np.bincount(predictions.actual, weights, len(classes))
        for weights in (predictions.counts, predictions.counts * (predictions.scores > threshold))
    )
    attack_count, benign_count = record_counts[1:].sum(), record_counts[0]
    true_positives, false_positives = alert_counts[1:].sum(), alert_counts[0]
    curve = ThresholdCurve.from_predictions(predictions)
    has_both_classes = curve.has_both_classes
    precision = _divide_or_none(true_positives, true_positives + false_positives)
    f1 = _divide_or_none(2 * true_positives, attack_count + true_positives + false_positives)
    families = {
        classes[index]: FamilyMetrics(
            record_count=round(record_counts[index]),
            missed_count=round(record_counts[index] - alert_counts[index]),
            recall=float(alert_counts[index] / record_counts[index]),
            seen_in_training=index < trained_class_count,
        )
        for index in range(1, len(classes))
        if record_counts[index]
    }
    return ClassificationMetrics(
        attack_count=round(attack_count),
        benign_count=round(benign_count),
        true_positives=round(true_positives),
        false_positives=round(false_positives),
        false_negatives=round(attack_count - true_positives),
        true_negatives=round(benign_count - false_positives),
        recall=_divide_or_none(true_positives, attack_count),
        false_positive_rate=_divide_or_none(false_positives, benign_count),
        false_alerts_per_million=_divide_or_none(1e6 * false_positives, benign_count),
        accuracy=_divide_or_none(
            true_positives + benign_count - false_positives, attack_count + benign_count
        ),
        precision=precision if has_both_classes else None,
        f1=f1 if has_both_classes else None,
        pr_auc=curve.compute_average_precision() if has_both_classes else None,
        macro_f1=compute_macro_f1(predictions, trained_class_count),
        recall_at_false_positive_rate={
            f"{rate:g}": curve.get_recall_at_rate(rate) if has_both_classes else None
            for rate in REPORTED_FALSE_POSITIVE_RATES
        },
        families=dict(sorted(families.items())),
    )


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, with enough digits that it is never rounded to 0% or 100%."""
    if fraction is None:
        return "n/a"
    margin = min(fraction, 1 - fraction)
    digit_count = max(2, int(-np.log10(margin))) if margin > 1e-12 else 0
    return f"{fraction:.{digit_count}%}"


def format_decimal(value: float | None, digit_count: int = 4) -> str:
    """Format `value` with thousands separators and `digit_count` decimal places, or None as "n/a"."""
    return "n/a" if value is None else f"{value:,.{digit_count}f}"
