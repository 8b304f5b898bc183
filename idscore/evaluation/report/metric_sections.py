"""Computes the held-out metrics, plots and confusion matrix that templates/metrics.html.jinja displays."""

from dataclasses import dataclass, replace

import numpy as np

from idscore.evaluation.classification_metrics import (
    ClassificationMetrics,
    FamilyMetrics,
    ThresholdCurve,
    compute_confusion_matrix,
    compute_metrics,
)
from idscore.evaluation.predictions import LabelledPredictions
from idscore.evaluation.report import charts
from idscore.evaluation.report.report_data import ReportData

UNSEEN_CLASS_LABEL = "(unseen in training)"
MAX_MATRIX_CLASSES = 28


@dataclass(frozen=True)
class MetricSections:
    """The values of the report's metric sections."""

    traffic: ClassificationMetrics
    """The metrics of `ReportData.traffic`."""
    held_out: ClassificationMetrics
    """The metrics of `ReportData.held_out`."""
    plots: dict[str, charts.LinePlot]
    """`roc` and `precision_recall`, or only `false_positives` if the rows lack attacks."""
    families: list[tuple[str, FamilyMetrics]]
    """The held-out families, by ascending recall and then descending size."""
    matrix_labels: list[str]
    matrix: np.ndarray
    """Record counts with shape (actual class, predicted class), in the order of `matrix_labels`."""


def _build_plots(data: ReportData, metrics: ClassificationMetrics) -> dict[str, charts.LinePlot]:
    curve, target_rate = ThresholdCurve.from_predictions(data.traffic), data.target_false_positive_rate
    if curve.has_both_classes:
        return {
            "roc": charts.build_roc_plot(curve, metrics, target_rate),
            "precision_recall": charts.build_precision_recall_plot(curve, metrics),
        }
    measured_rate = metrics.false_positive_rate or 0
    plot = charts.build_false_positive_plot(data.traffic, data.threshold, measured_rate, target_rate)
    return {"false_positives": plot}


def _build_matrix(predictions: LabelledPredictions, class_names: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the labels and counts of the confusion matrix.

    Benign is first, and then the largest classes. Classes beyond MAX_MATRIX_CLASSES are merged into one.
    """
    class_sizes = np.bincount(predictions.actual, predictions.counts, len(class_names))
    classes = np.union1d(predictions.actual, predictions.predicted).tolist()
    displayed = sorted(classes, key=lambda index: (index > 0, -class_sizes[index]))[:MAX_MATRIX_CLASSES]
    matrix_indices = np.full(len(class_names), len(displayed))
    matrix_indices[displayed] = range(len(displayed))
    labels = [class_names[index] for index in displayed]
    if len(classes) > len(displayed):
        labels.append("(the others)")
    reindexed = replace(
        predictions,
        actual=matrix_indices[predictions.actual],
        predicted=matrix_indices[predictions.predicted],
    )
    return labels, compute_confusion_matrix(reindexed, len(labels))


def build_metric_sections(data: ReportData) -> MetricSections:
    """Evaluate the predictions in `data` at its threshold. The matrix is empty without held-out attacks."""
    class_names = [*data.classes, UNSEEN_CLASS_LABEL]
    traffic, held_out = (
        compute_metrics(predictions, data.threshold, class_names, len(data.classes))
        for predictions in (data.traffic, data.held_out)
    )
    families = sorted(held_out.families.items(), key=lambda item: (item[1].recall, -item[1].record_count))
    labels, matrix = _build_matrix(data.held_out, class_names) if held_out.attack_count else ([], np.zeros(0))
    return MetricSections(traffic, held_out, _build_plots(data, traffic), families, labels, matrix)
