"""Tests whether a new model is worse than the serving model on the same rows, allowing for sampling error."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, gammaincinv

CONFIDENCE = 0.99
SEVERE_LOSS_FRACTION = 2 / 3
"""Losing more than this fraction of the alerts cannot be attributed to the threshold's sampling error."""
RESIDUAL_ALERT_FRACTION = 0.1
"""A family that retains at most this fraction of its alerts is lost, even if it is near the threshold."""


def get_loss_lower_bound(correct_before: np.ndarray, correct_after: np.ndarray) -> float:
    """Return a lower confidence bound on rows lost minus rows gained, from two models' correctness masks.

    Only discordant rows are informative, as in McNemar's test. The fraction of them that was lost gets its
    exact (Clopper-Pearson) lower bound.
    """
    lost_count = int((correct_before & ~correct_after).sum())
    gained_count = int((correct_after & ~correct_before).sum())
    lost_fraction = float(betaincinv(lost_count, gained_count + 1, 1 - CONFIDENCE)) if lost_count else 0.0
    return (2 * lost_fraction - 1) * (lost_count + gained_count)


def get_rate_upper_bound(target_rate: float, row_count: int) -> float:
    """Return an upper confidence bound on the true false-positive rate of a threshold.

    The threshold was set for `target_rate` on `row_count` benign rows.
    """
    poisson_bound = float(gammaincinv(int(target_rate * row_count) + 1, CONFIDENCE)) / row_count
    return min(poisson_bound, (1 + target_rate) / 2)


@dataclass(frozen=True)
class PairedAlerts:
    """The alert masks of the serving model (`before`) and the new model (`after`) on the same rows.

    Each method's `tolerance` is the acceptable loss, as a fraction of the serving model's alerts.
    """

    before: np.ndarray
    after: np.ndarray
    near_threshold: np.ndarray
    """The rows above the new threshold or within its sampling error. That error moves similar rows across the
    threshold together, which a test that assumes independent rows would report as a loss."""

    def __str__(self) -> str:
        return f"{self.before.sum():,} -> {self.after.sum():,} of {len(self.before):,}"

    def take(self, row_indices: np.ndarray) -> PairedAlerts:
        """Return the rows at `row_indices`."""
        arrays = self.before, self.after, self.near_threshold
        return PairedAlerts(*(array[row_indices] for array in arrays))

    def has_significant_loss(self, tolerance: float) -> bool:
        """Return True if the loss exceeds `tolerance`, counting rows near the threshold as retained."""
        retained = self.after | self.before & self.near_threshold
        return get_loss_lower_bound(self.before, retained) > tolerance * self.before.sum()

    def has_total_loss(self, tolerance: float) -> bool:
        """Return True if the loss exceeds `tolerance` and at most RESIDUAL_ALERT_FRACTION remains."""
        is_residual = self.after.sum() <= RESIDUAL_ALERT_FRACTION * self.before.sum()
        return is_residual and get_loss_lower_bound(self.before, self.after) > tolerance * self.before.sum()

    def has_severe_loss(self, tolerance: float) -> bool:
        """Return True if the loss exceeds both `tolerance` and SEVERE_LOSS_FRACTION."""
        max_loss = max(tolerance, SEVERE_LOSS_FRACTION) * self.before.sum()
        return get_loss_lower_bound(self.before, self.after) > max_loss
