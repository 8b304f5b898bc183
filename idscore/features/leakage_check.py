"""Detects a feature that separates the classes by itself, which usually indicates label leakage."""

import numpy as np
import pyarrow as pa

from idscore.features.encoder import Feature

LEAKAGE_ACCURACY = 0.99
"""The balanced accuracy from which a single feature is reported."""
MIN_CLASS_ROWS = 50
"""The check is skipped with fewer benign rows or fewer attack rows."""


def compute_separation(values: np.ndarray, is_benign: np.ndarray, is_numeric: bool) -> float:
    """Return the balanced accuracy of the best threshold if `is_numeric`, else of the best category set."""
    _, value_ranks = np.unique(values, return_inverse=True)
    benign, attacks = (np.bincount(value_ranks, mask) / mask.sum() for mask in (is_benign, ~is_benign))
    distance = np.abs(np.cumsum(benign - attacks)).max() if is_numeric else np.abs(benign - attacks).sum() / 2
    return float(1 + distance) / 2


def check_label_leakage(features: list[Feature], rows: pa.RecordBatch, is_benign: np.ndarray) -> list[str]:
    """Return one warning that names the features that reach LEAKAGE_ACCURACY, or an empty list."""
    if min(is_benign.sum(), (~is_benign).sum()) < MIN_CLASS_ROWS:
        return []
    leaking_names = []
    for feature in features:
        values = feature.encode_column(rows[feature.name])
        if compute_separation(values, is_benign, feature.categories is None) >= LEAKAGE_ACCURACY:
            leaking_names.append(feature.name)
    if not leaking_names:
        return []
    advice = "If that comes from how the data was collected, the detector will fail on other traffic"
    return [f"One feature alone separates attacks from benign rows: {', '.join(leaking_names)}. {advice}."]
