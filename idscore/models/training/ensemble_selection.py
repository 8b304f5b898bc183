"""Trains a node's candidates, and selects an ensemble of them on its validation rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from idscore.engines.local import LocalEngine
from idscore.evaluation.loss_and_threshold import compute_log_loss
from idscore.features.labelled_examples import LabelledExamples
from idscore.models.base import Classifier, TrainingTask, fit_or_restore
from idscore.models.node_ensemble import EnsembleMember, NodeEnsemble, mask_features

SELECTION_ROUNDS = 4
MIN_LOSS_IMPROVEMENT = 2.0
"""The validation loss, in nats, by which fitted weights must beat the unweighted mean of the candidates."""


def fit_ensemble_weights(
    outputs: dict[str, np.ndarray], compute_total_loss: Callable[[np.ndarray], float]
) -> dict[str, float]:
    """Return weights by candidate name, from greedy selection with replacement on the candidates' `outputs`.

    A candidate that is never selected is omitted.
    """
    if not outputs:
        return {}
    selected: list[str] = []
    for _ in range(SELECTION_ROUNDS):
        selected_sum = sum(outputs[name] for name in selected)
        losses = {
            name: compute_total_loss((selected_sum + output) / (len(selected) + 1))
            for name, output in outputs.items()
        }
        selected.append(min(losses, key=losses.__getitem__))
    unweighted_loss = compute_total_loss(np.mean(list(outputs.values()), axis=0))
    if unweighted_loss < losses[selected[-1]] + MIN_LOSS_IMPROVEMENT:
        selected = list(outputs)
    return {name: selection_count / len(selected) for name, selection_count in Counter(selected).items()}


def _fit_family_weights(models: dict[str, Classifier], validation: LabelledExamples) -> dict[str, float]:
    attacks = validation.take(np.flatnonzero(validation.is_attack))
    outputs = {
        name: logits
        for name, model in models.items()
        if (logits := model.predict_family_logits(attacks.rows)) is not None
    }
    row_weights = np.bincount(attacks.classes)[attacks.classes] ** -0.5
    row_weights *= len(row_weights) / max(row_weights.sum(), 1e-9)
    label_indices = np.arange(len(attacks)), attacks.classes - 1

    def compute_total_loss(logits: np.ndarray) -> float:
        return -float(row_weights @ log_softmax(logits, axis=1)[label_indices]) if len(logits) else 0

    return fit_ensemble_weights(outputs, compute_total_loss)


@dataclass(frozen=True)
class EnsembleSelection:
    """The result of `select_ensemble`."""

    ensemble: NodeEnsemble
    """The selected candidates."""
    trials: NodeEnsemble
    """Every candidate, fitted without the validation rows."""
    training_metadata: dict[str, dict[str, Any]]
    """By candidate name."""


def select_ensemble(
    task: TrainingTask, masked_features: list[int], root_trials: NodeEnsemble | None
) -> EnsembleSelection:
    """Train the candidates without `masked_features`, and weight them by validation loss.

    Below the root, the candidates warm-start from `root_trials`. At the root, the selected candidates are
    refitted with the validation rows included, unless the training rows were sampled to fit in memory.
    """
    train, validation = (
        replace(split, rows=mask_features(split.rows, masked_features))
        for split in (task.train, task.validation)
    )
    names: list[str] = list(dict.fromkeys(task.spec.candidates)) if train.is_attack.any() else []
    if {"network", "content"} <= set(names) and not (task.encoder.features and len(task.encoder.vocabulary)):
        names.remove("content")  # The two models would be identical.
    task = replace(task, train=train, validation=validation, budget=task.budget / max(len(names), 1))
    root_models = {name: root_trials.members[name].model if root_trials else None for name in names}
    tasks = {name: replace(task, root_model=root_models[name], training_metadata={}) for name in names}

    def compute_validation_loss(logits: np.ndarray) -> float:
        return compute_log_loss(logits, validation.is_attack, validation.weights)

    models = _fit_candidates("Training candidates", "trial", tasks, task.is_large)
    logits = {name: model.predict_logits(validation.rows) for name, model in models.items()}
    weights = fit_ensemble_weights(
        logits, lambda mean_logits: compute_validation_loss(mean_logits) * validation.effective_weights.sum()
    )
    family_weights = _fit_family_weights(models, validation) if task.is_root and task.class_count > 2 else {}
    members = {
        name: EnsembleMember(models[name], weights.get(name, 0), family_weights.get(name, 0))
        for name in names
    }
    metadata = {
        name: tasks[name].training_metadata
        | {"validationLoss": compute_validation_loss(logits[name]), "weight": members[name].weight}
        for name in names
    }
    selected = [name for name in names if name in weights or name in family_weights]
    if task.is_root and selected and (train.sampling_weights == 1).all():
        combined = LabelledExamples.concatenate([train, validation])
        tasks = {
            name: replace(task, train=combined, trial_model=models[name], training_metadata={})
            for name in selected
        }
        models = _fit_candidates("Training on the validation rows too", "refit", tasks, task.is_large)
    selected_members = {name: replace(members[name], model=models[name]) for name in selected}
    return EnsembleSelection(
        NodeEnsemble(selected_members, masked_features), NodeEnsemble(members, masked_features), metadata
    )


def _fit_candidates(
    progress_title: str, checkpoint_step: str, tasks: dict[str, TrainingTask], is_large: bool
) -> dict[str, Classifier]:
    """Fit each candidate on its task concurrently, and return the models by candidate name."""

    def fit_candidate(name: str) -> Classifier:
        checkpoints = tasks[name].checkpoints.get_substep(checkpoint_step, name)
        return fit_or_restore(replace(tasks[name], checkpoints=checkpoints), name)

    # Three candidates on two cores finish sooner concurrently, but on a large dataset each needs a gigabyte.
    core_count = LocalEngine().workers
    engine = LocalEngine(min(core_count, 2) if is_large else 2 * core_count - 1)
    return dict(zip(tasks, engine.map(progress_title, fit_candidate, list(tasks)), strict=True))
