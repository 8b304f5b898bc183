"""Computes the geometry of the report's line plots. templates/plot.html.jinja draws them as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from idscore.evaluation.classification_metrics import ClassificationMetrics, ThresholdCurve, format_percent
from idscore.evaluation.predictions import LabelledPredictions


@dataclass(frozen=True)
class PlotAxis:
    """A linear or logarithmic axis that spans from its first tick to its last."""

    title: str
    ticks: dict[float, str]
    """Labels by ascending value."""
    is_logarithmic: bool = False

    def to_pixels(self, values: Any, start_pixel: float, end_pixel: float) -> Any:
        """Map a scalar or array of `values`, clipped to the axis, to `start_pixel`..`end_pixel`."""
        limits = np.array([min(self.ticks), max(self.ticks)])
        transform = np.log10 if self.is_logarithmic else np.asarray
        return np.interp(transform(np.clip(values, *limits)), transform(limits), [start_pixel, end_pixel])


@dataclass(frozen=True)
class PlotMarker:
    """A point in data coordinates. `label` is drawn next to it if it is highlighted, else is a tooltip."""

    x: float
    y: float
    label: str
    is_highlighted: bool = True


@dataclass(frozen=True)
class LinePlot:
    """A line through (`x_values`, `y_values`), with markers."""

    # The edges of the plot area, in pixels.
    LEFT: ClassVar = 64
    RIGHT: ClassVar = 476
    TOP: ClassVar = 14
    BOTTOM: ClassVar = 284

    x_axis: PlotAxis
    y_axis: PlotAxis
    x_values: Any
    y_values: Any
    markers: list[PlotMarker]

    def to_pixel_x(self, values: Any) -> Any:
        """Map a scalar or array of x `values` to pixels."""
        return self.x_axis.to_pixels(values, self.LEFT, self.RIGHT)

    def to_pixel_y(self, values: Any) -> Any:
        """Map a scalar or array of y `values` to pixels."""
        return self.y_axis.to_pixels(values, self.BOTTOM, self.TOP)

    def format_polyline(self) -> str:
        """Return the line as SVG `points`, rounded to half pixels and deduplicated to bound its size."""
        points = np.column_stack([self.to_pixel_x(self.x_values), self.to_pixel_y(self.y_values)])
        points = (points * 2).round() / 2
        points = points[np.r_[True, np.diff(points, axis=0).any(axis=1)]]
        return " ".join(f"{x:g},{y:g}" for x, y in points)


def _build_percent_axis(title: str) -> PlotAxis:
    return PlotAxis(title, {step / 4: f"{25 * step}%" for step in range(5)})


def _build_rate_axis(target_rate: float) -> PlotAxis:
    """Return a logarithmic axis that extends at least one decade below `target_rate`."""
    min_exponent = min(int(np.floor(np.log10(target_rate))) - 1, -2)
    ticks = {10.0**exponent: f"{10.0 ** (exponent + 2):g}%" for exponent in range(min_exponent, 1)}
    return PlotAxis("False-positive rate (log scale)", ticks, is_logarithmic=True)


def _build_linear_axis(title: str, values: Any) -> PlotAxis:
    """Return an axis that covers `values`, with ticks at round numbers."""
    minimum, maximum = float(np.min(values)), float(np.max(values))
    min_step = ((maximum - minimum) or abs(maximum) or 1) / 5
    magnitude = 10 ** np.floor(np.log10(min_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10, 20) if magnitude * factor >= min_step)
    first_index = int(np.floor(minimum / step))
    indices = range(first_index, max(int(np.ceil(maximum / step)), first_index + 1) + 1)
    return PlotAxis(title, {index * step: f"{index * step:,.10g}" for index in indices})


def build_roc_plot(curve: ThresholdCurve, metrics: ClassificationMetrics, target_rate: float) -> LinePlot:
    """Plot recall against the false-positive rate, and mark the detector's threshold."""
    rate, recall = metrics.false_positive_rate, metrics.recall
    label = f"threshold: {format_percent(recall)} at {format_percent(rate)}"
    axes = _build_rate_axis(target_rate), _build_percent_axis("Recall")
    marker = PlotMarker(rate or 0, recall or 0, label)
    return LinePlot(*axes, curve.false_positive_rate, curve.recall, [marker])


def build_precision_recall_plot(curve: ThresholdCurve, metrics: ClassificationMetrics) -> LinePlot:
    """Plot precision against recall, and mark the detector's threshold."""
    label = f"threshold: precision {format_percent(metrics.precision)}"
    axes = _build_percent_axis("Recall"), _build_percent_axis("Precision")
    marker = PlotMarker(metrics.recall or 0, metrics.precision or 0, label)
    return LinePlot(*axes, curve.recall, curve.precision, [marker])


def build_false_positive_plot(
    predictions: LabelledPredictions, threshold: float, measured_rate: float, target_rate: float
) -> LinePlot:
    """Plot the false-positive rate against the threshold, and mark (`threshold`, `measured_rate`)."""
    scores = np.unique(predictions.scores)[::-1]
    rates = ThresholdCurve.from_predictions(predictions).false_positive_rate[:-1]
    axes = _build_linear_axis("Threshold", scores), _build_rate_axis(target_rate)
    marker = PlotMarker(threshold, measured_rate, f"threshold: {format_percent(measured_rate)}")
    return LinePlot(*axes, scores, rates, [marker])


def build_pareto_plot(points: Sequence[dict[str, Any]]) -> LinePlot:
    """Plot validation error against cost. `points` must be sorted by cost, and are numbered from 1."""
    costs, errors = [point["cost"] for point in points], [point["error"] for point in points]
    markers = [
        PlotMarker(point["cost"], point["error"], "chosen")
        if point["chosen"]
        else PlotMarker(point["cost"], point["error"], f"Point {rank}", is_highlighted=False)
        for rank, point in enumerate(points, 1)
    ]
    axes = _build_linear_axis("Cost", costs), _build_linear_axis("Validation error", errors)
    return LinePlot(*axes, costs, errors, markers)
