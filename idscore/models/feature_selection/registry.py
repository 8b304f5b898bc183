"""Runs the feature selection method that a spec names.

A method is a module of this package that api.model.SelectionMethod lists. It defines
`select_features(task) -> np.ndarray`, a mask of the selected features. Selection applies to the supervised
models only: the novelty model reads every feature, because an unknown attack can affect any of them.
"""

import importlib

import numpy as np

from idscore.models.base import TrainingTask


def select_masked_features(task: TrainingTask) -> list[int]:
    """Return the indices of the features that `task.spec.selection` excludes."""
    method = task.spec.selection.method
    if method == "all" or not task.train.is_attack.any():
        return []
    module = importlib.import_module(f"idscore.models.feature_selection.{method.replace('-', '_')}")
    is_selected = module.select_features(task)
    return np.flatnonzero(~is_selected).tolist() if is_selected.any() or len(task.encoder.vocabulary) else []
