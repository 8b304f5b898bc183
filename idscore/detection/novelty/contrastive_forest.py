"""A forest that distinguishes benign rows from copies with a few corrupted values.

The forest learns the dependencies between features. It therefore detects a rare combination of common
values, which the distance from a centroid cannot.
"""

import numpy as np

from idscore.enrichment.host_windows import HOST_COLUMNS
from idscore.features.encoder import EncodedRows, Encoder
from idscore.models.estimators.boosted import DETERMINISTIC_PARAMETERS
from idscore.models.kernels.forest_inference import FlatForest

BOOSTING_ROUNDS = 64
CORRUPTION_RATE = 0.1
"""The fraction of a copy's values that are replaced: half by another row's value, half by a random bin."""
_PARAMETERS = {"objective": "binary", "num_leaves": 31, "max_depth": 8, "learning_rate": 0.25}


def compute_contrast_scores(forest: FlatForest, rows: EncodedRows) -> np.ndarray:
    """Return each row's logit of being a corrupted copy."""
    return forest.predict(rows.positions.T, rows.bags.offsets, rows.bags.ngram_ids)[:, 0]


def fit_contrastive_forest(benign_rows: EncodedRows, encoder: Encoder, seed: int) -> FlatForest:
    """Train the forest on `benign_rows` and one corrupted copy of each."""
    import lightgbm

    rng = np.random.default_rng(seed)
    # Host window features are excluded, because the windows are incomplete at the start of a stream.
    is_included = np.array([feature.name not in HOST_COLUMNS for feature in encoder.features], bool)
    originals = benign_rows.positions * is_included
    resampled = np.take_along_axis(originals, rng.integers(len(originals), size=originals.shape), axis=0)
    bin_counts = encoder.level_counts + encoder.is_category
    random_bins = np.floor(rng.random(originals.shape) * bin_counts) * is_included
    draws = rng.random(originals.shape)
    corrupted = np.where(
        draws < CORRUPTION_RATE / 2, resampled, np.where(draws < CORRUPTION_RATE, random_bins, originals)
    )
    # LightGBM needs at least one column, and a payload-only model has no features.
    inputs = np.r_[originals, corrupted] if is_included.any() else np.zeros((2 * len(originals), 1))
    dataset = lightgbm.Dataset(inputs, np.arange(len(inputs)) >= len(originals))
    booster = lightgbm.train(DETERMINISTIC_PARAMETERS | _PARAMETERS, dataset, BOOSTING_ROUNDS)
    return FlatForest.parse(booster.model_to_string())
