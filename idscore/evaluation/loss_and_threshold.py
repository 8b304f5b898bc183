"""Log loss, and the score threshold for a target false-positive rate."""

import numpy as np


def compute_log_loss(logits: np.ndarray, is_attack: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the weighted mean binary cross-entropy in nats, or 0 if `logits` is empty."""
    if not len(logits):
        return 0.0
    return float(np.average(np.logaddexp(0, np.where(is_attack, -logits, logits)), weights=weights))


def compute_threshold(
    benign_scores: np.ndarray, false_positive_rate: float, counts: np.ndarray | None = None
) -> float:
    """Return the lowest threshold that at most the fraction `false_positive_rate` of the records exceed.

    `counts` is the number of records per score, and defaults to 1.
    """
    order = np.argsort(-benign_scores, kind="stable")
    cumulative_counts = np.cumsum(np.ones(len(order)) if counts is None else counts[order])
    rank = np.searchsorted(cumulative_counts, false_positive_rate * cumulative_counts[-1], side="right")
    return float(benign_scores[order[rank]])
