"""Selects the features whose information gain about the class is statistically significant."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, xlogy

from idscore.evaluation.loss_and_threshold import compute_log_loss
from idscore.features.ngrams.bags import NgramBags
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.models.base import TrainingTask
from idscore.models.estimators import boosted
from idscore.models.feature_selection.ranking import select_top_features
from idscore.models.node_ensemble import mask_features

SIGNIFICANCE_LEVEL = 1e-4
MIN_ENTROPY_FRACTION = 0.01
"""The minimum gain, as a fraction of a class's entropy. A weaker effect is usually drift, such as host
windows filling at the start of a stream."""
MIN_ROWS, MIN_ROWS_PER_CLASS = 2000, 20
"""With fewer rows, the test would miss real effects, so every feature is selected."""


def build_contingency_table(positions: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return one feature's (bins, classes) row counts, without empty bins and classes."""
    bins, width = np.ceil(positions).astype(np.int64), int(classes.max()) + 1
    counts = np.bincount(bins * width + classes, minlength=(bins.max() + 1) * width).reshape(-1, width)
    counts = counts.astype(np.float64)
    return counts[counts.any(axis=1)][:, counts.any(axis=0)]


def compute_information_gain(counts: np.ndarray) -> float:
    """Return the mutual information of bin and class in a contingency table, in nats."""
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()
    return float(xlogy(counts, counts / expected).sum() / counts.sum())


def _is_significant(table: np.ndarray) -> bool:
    """Return True if the gain of `table` passes the G-test and reaches MIN_ENTROPY_FRACTION."""
    gain, entropy = compute_information_gain(table), compute_information_gain(np.diag(table.sum(axis=0)))
    p_value = chdtrc(len(table) - 1, 2 * table.sum() * gain)
    return bool(p_value < SIGNIFICANCE_LEVEL and gain >= MIN_ENTROPY_FRACTION * entropy)


def _is_informative(table: np.ndarray) -> bool:
    """Return True if any one-vs-rest table is significant, so that a rare class is not overlooked."""
    binary_tables = (np.c_[class_counts, table.sum(axis=1) - class_counts] for class_counts in table.T)
    return len(table) > 1 and any(map(_is_significant, binary_tables))


def _compute_trial_loss(task: TrainingTask, is_selected: np.ndarray) -> float:
    """Return the validation loss of boosted trees on the selected features. Trees capture interactions."""
    masked_features = np.flatnonzero(~is_selected).tolist()
    train, validation = (
        replace(
            split,
            rows=replace(mask_features(split.rows, masked_features), bags=NgramBags.create_empty(len(split))),
        )
        for split in (task.train.subsample(20_000, task.spec.seed), task.validation)
    )
    encoder = replace(task.encoder, vocabulary=Vocabulary.from_candidates({}, 0))
    trial_task = replace(task, train=train, validation=validation, encoder=encoder, is_root=False)
    logits = boosted.fit_model(trial_task).predict_logits(validation.rows)
    return compute_log_loss(logits, validation.is_attack)


def select_features(task: TrainingTask) -> np.ndarray:
    """Return a mask of the top `selection.keep` features, or of the informative ones.

    All features are selected if excluding the uninformative ones raises the trial loss by more than 5%.
    """
    train, max_features = task.train.subsample(200_000, task.spec.seed), task.spec.selection.keep
    tables = [build_contingency_table(column, train.classes) for column in train.rows.positions.T]
    gains = np.array([compute_information_gain(table) for table in tables])
    is_top = select_top_features(gains, max_features)
    if max_features or len(train) < MIN_ROWS or np.unique_counts(train.classes)[1].min() < MIN_ROWS_PER_CLASS:
        return is_top

    is_informative = np.array([_is_informative(table) for table in tables], bool)
    if is_informative.all():
        return is_top
    if _compute_trial_loss(task, is_informative) > 1.05 * _compute_trial_loss(task, is_top):
        return is_top
    return is_informative
