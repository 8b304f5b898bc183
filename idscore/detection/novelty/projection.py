"""Projects encoded rows to the uint8 points between which novelty measures distances."""

from dataclasses import dataclass

import numpy as np

from idscore.enrichment.host_windows import HOST_COLUMNS, WINDOW_SIZE
from idscore.features.encoder import EncodedRows, Encoder
from idscore.jit.cache import compile_kernel

MAX_CATEGORY_AXES = 16
_BLOCK_ROWS = 256
_BENIGN_START, _BENIGN_SPAN = 24, 128
"""A numeric feature's benign range maps to this part of a byte, which leaves headroom for outliers."""


@compile_kernel
def _compute_signed_logs(values: np.ndarray) -> np.ndarray:
    """Return sign(x) * log(1 + |x|) for each of `values` (features, rows)."""
    log_values = np.empty_like(values)
    for feature in range(len(values)):
        for row in range(values.shape[1]):
            value = values[feature, row]
            log_values[feature, row] = np.copysign(np.log1p(abs(value)), value) if value else value
    return log_values


@compile_kernel
def _quantize_values(
    points: np.ndarray, log_values: np.ndarray, minimums: np.ndarray, scales: np.ndarray
) -> None:
    """Write `log_values` (features, rows), scaled and clipped to bytes, to the first axes of `points`."""
    for start in range(0, len(points), _BLOCK_ROWS):
        block = points[start : start + _BLOCK_ROWS]
        for axis in range(len(log_values)):
            column = log_values[axis, start:]
            for row in range(len(block)):
                scaled = (column[row] - minimums[axis]) * scales[axis] + np.float32(_BENIGN_START)
                block[row, axis] = np.uint8(min(scaled, np.float32(255))) if scaled > 0 else 0


def _transform_numeric_features(rows: EncodedRows, encoder: Encoder) -> np.ndarray:
    """Return the signed logarithms of the numeric features, with shape (features, rows).

    A host window feature is shrunk towards its benign median while the window is incomplete. Otherwise the
    start of every stream would score as novel.
    """
    values = _compute_signed_logs(rows.values)
    feature_indices = {feature.name: index for index, feature in enumerate(encoder.features)}
    for name in feature_indices.keys() & HOST_COLUMNS:
        index = feature_indices[name]
        flow_count_index = feature_indices.get("_".join([*name.split("_")[:2], "flows"]))
        if flow_count_index is not None and (percentiles := encoder.features[index].benign_percentiles):
            median = np.log1p(np.float32(percentiles[1]))
            weights = (rows.values[flow_count_index] / WINDOW_SIZE) ** 2
            deviations = (values[index] - median) * weights * (index != flow_count_index)
            values[index] = median + np.nan_to_num(deviations)
    return values[~encoder.is_category]


@dataclass(frozen=True)
class NoveltyProjection:
    """Maps each numeric feature to one log-scaled axis, and each categorical feature to one-hot axes."""

    minimums: np.ndarray
    """(numeric features,): the lowest benign value, as a signed logarithm."""
    scales: np.ndarray
    """(numeric features,): the factor that maps the benign range to _BENIGN_SPAN."""

    @classmethod
    def fit(cls, benign_rows: EncodedRows, encoder: Encoder) -> NoveltyProjection:
        """Fit the range of each numeric feature on `benign_rows`."""
        log_values = _transform_numeric_features(benign_rows, encoder)
        minimums = np.nan_to_num(np.fmin.reduce(log_values, axis=1))
        maximums = np.nan_to_num(np.fmax.reduce(log_values, axis=1))
        ranges = np.where(maximums > minimums, maximums - minimums, 1).astype(np.float32)
        return cls(minimums, _BENIGN_SPAN / ranges)

    def project(self, rows: EncodedRows, encoder: Encoder) -> np.ndarray:
        """Return uint8 points with shape (rows, axes). The axes are padded to a multiple of 32."""
        numeric_count, category_codes = len(self.minimums), rows.values[encoder.is_category].astype(np.intp)
        level_counts = encoder.level_counts[encoder.is_category]
        axis_counts = np.minimum(level_counts + 1, MAX_CATEGORY_AXES)
        first_axes = numeric_count + axis_counts.cumsum() - axis_counts
        points = np.zeros((len(rows), -(-(numeric_count + axis_counts.sum()) // 32) * 32), np.uint8)
        _quantize_values(points, _transform_numeric_features(rows, encoder), self.minimums, self.scales)
        for codes, unknown_code, first_axis, axis_count in zip(
            category_codes, level_counts, first_axes, axis_counts, strict=True
        ):
            # The last axis is reserved for unknown categories. Rare categories wrap around to the others.
            axes = np.where(codes == unknown_code, axis_count - 1, codes % max(axis_count - 1, 1))
            points[np.arange(len(rows)), first_axis + axes] = _BENIGN_SPAN // 2
        return points
