"""Measures the drift between the leaf distributions of recent traffic and of the training traffic."""

import threading
import time
from collections.abc import Callable, Mapping

HALF_LIFE_SECONDS = 3600
"""The age at which a record's weight has halved."""


class DriftTracker:
    """Maintains exponentially decayed record counts per leaf. It is thread-safe."""

    def __init__(
        self, training_fractions: Mapping[str, float], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._training_fractions, self._clock = training_fractions, clock
        self._weights: dict[str, float] = {}
        self._last_update_time = clock()
        self._lock = threading.Lock()

    def add(self, records_by_leaf: Mapping[str, int]) -> None:
        """Decay the weights to the current time, and add the counts in `records_by_leaf`."""
        with self._lock:
            now = self._clock()
            decay = 0.5 ** ((now - self._last_update_time) / HALF_LIFE_SECONDS)
            weights = {leaf: weight * decay for leaf, weight in self._weights.items()}
            for leaf, record_count in records_by_leaf.items():
                weights[leaf] = weights.get(leaf, 0) + record_count
            self._weights, self._last_update_time = weights, now

    def get_record_weight(self) -> float:
        """Return the decayed number of records, which is the sample size of the fractions."""
        self.add({})
        return sum(self._weights.values())

    def get_leaf_fraction(self, leaf: str) -> float:
        """Return the fraction of the recent records that were routed to `leaf`."""
        return self._compute_fractions().get(leaf, 0)

    def compute_distance(self) -> float:
        """Return the total variation distance from the training distribution, or 0 without traffic."""
        return sum(
            max(0, fraction - self._training_fractions.get(leaf, 0))
            for leaf, fraction in self._compute_fractions().items()
        )

    def _compute_fractions(self) -> dict[str, float]:
        weights = self._weights
        total = sum(weights.values())
        return {leaf: weight / total for leaf, weight in weights.items()} if total else {}
