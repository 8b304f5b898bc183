"""A detector's predictions on labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class LabelledPredictions:
    """Scores, predicted classes and true classes, with one element per row."""

    scores: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray
    """Like `predicted`, indices into a list of classes in which benign is 0."""
    counts: np.ndarray
    """The number of records that each row represents."""

    @property
    def is_attack(self) -> np.ndarray:
        return self.actual != 0

    def filter(self, mask: np.ndarray) -> LabelledPredictions:
        """Return the rows selected by `mask`."""
        return LabelledPredictions(*(getattr(self, field.name)[mask] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[LabelledPredictions]) -> LabelledPredictions:
        """Return the rows of all `parts`, in order."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))
