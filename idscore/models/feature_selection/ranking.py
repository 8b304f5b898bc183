"""Top-k selection, shared by the feature selection methods."""

import numpy as np


def select_top_features(scores: np.ndarray, max_features: int | None) -> np.ndarray:
    """Return a mask of the `max_features` highest `scores`, or of all features if `max_features` is None."""
    return np.isin(np.arange(len(scores)), np.argsort(-scores, kind="stable")[:max_features])
