"""Searches the CNN's integer hyperparameters. Each trial is a short training run."""

from dataclasses import replace
from itertools import product
from typing import get_args

import numpy as np

from idscore.api.deep_models import CnnSettings
from idscore.models.base import TrainingTask, fit_or_restore
from idscore.models.deep.architectures import Architecture, Pooling, scale_widths
from idscore.models.deep.budget import check_budget, compute_min_training_cost
from idscore.models.deep.firefly_search import search_pareto_front
from idscore.models.deep.inputs import InputLayout
from idscore.models.deep.onnx_runtime import OnnxClassifier
from idscore.models.deep.training import train_deep_model
from idscore.progress import track_progress

SEARCH_SPACE = {
    "convolutions": range(1, 5),
    "poolings": range(1, 5),
    "denseLayers": range(1, 6),
    "units": range(256, 1025, 256),
    "poolingType": range(1, 5),
    "kernel": range(1, 9),
}
FILTER_COUNTS = [16, 32, 64, 128]
SEARCH_BUDGET_FRACTION = 0.5
"""The maximum fraction of the budget for trials. The selected architecture trains on the remainder."""
MAX_TRIAL_COST_FACTOR = 3
"""The maximum training cost of a trial, as a multiple of the shortest useful training."""
MAX_VALIDATION_ROWS = 2000


def list_hyperparameter_combinations() -> list[dict[str, int]]:
    """Return the points of SEARCH_SPACE that have no more pooling layers than convolutions."""
    points = (dict(zip(SEARCH_SPACE, values, strict=True)) for values in product(*SEARCH_SPACE.values()))
    return [point for point in points if point["poolings"] <= point["convolutions"]]


def build_architecture(
    hyperparameters: dict[str, int], layout: InputLayout, output_count: int, settings: CnnSettings
) -> Architecture:
    """Return the architecture for `hyperparameters`, a point of SEARCH_SPACE."""
    return Architecture(
        layout,
        output_count,
        dense_widths=scale_widths([hyperparameters["units"]], settings, hyperparameters["denseLayers"]),
        filter_counts=scale_widths(FILTER_COUNTS[: hyperparameters["convolutions"]], settings),
        kernel_size=hyperparameters["kernel"],
        pooled_layers=list(range(hyperparameters["poolings"])),
        pooling=get_args(Pooling)[hyperparameters["poolingType"] - 1],
    )


def search_and_train_cnn(task: TrainingTask, layout: InputLayout, trial_count: int) -> OnnxClassifier:
    """Run `trial_count` trials, then train the architecture with the lowest validation error."""
    validation = task.validation if len(task.validation) else task.train
    validation = validation.subsample(MAX_VALIDATION_ROWS, task.spec.seed)
    trial_budget = task.budget * SEARCH_BUDGET_FRACTION / trial_count
    candidates = [
        (hyperparameters, build_architecture(hyperparameters, layout, task.class_count, task.spec.cnn))
        for hyperparameters in list_hyperparameter_combinations()
    ]
    row_costs = [architecture.cost for _, architecture in candidates]
    min_costs = [compute_min_training_cost(cost) + len(validation) * cost for cost in row_costs]
    # The budget must cover at least a tenth of the search space, or the search would be meaningless.
    required_cost = np.quantile(min_costs, 0.1, method="higher") * trial_count / SEARCH_BUDGET_FRACTION
    check_budget(task, required_cost, f"try {trial_count} CNNs", "lower cnn.searchTrials or cnn.widthPercent")
    candidates = [
        candidate for candidate, cost in zip(candidates, min_costs, strict=True) if cost <= trial_budget
    ]
    search_cost = 0

    def evaluate_candidate(index: int) -> tuple[float, int]:
        nonlocal search_cost
        architecture = candidates[index][1]
        validation_cost = len(validation) * architecture.cost
        # Where the budget allows, all trials train on equally many rows, so cheap ones have no advantage.
        max_training_cost = MAX_TRIAL_COST_FACTOR * compute_min_training_cost(architecture.cost)
        training_cost = min(trial_budget - validation_cost, max_training_cost)
        checkpoints = task.checkpoints.get_substep(f"setting-{index}")
        trial_task = replace(task, budget=training_cost, training_metadata={}, checkpoints=checkpoints)
        model = fit_or_restore(trial_task, "cnn", lambda task: train_deep_model(task, architecture, "cnn"))
        search_cost += int(training_cost) + validation_cost
        advance(1)
        is_error = (model.predict_logits(validation.rows) > 0) != validation.is_attack
        return float(np.average(is_error, weights=validation.weights)), architecture.cost

    points = np.array([list(hyperparameters.values()) for hyperparameters, _ in candidates])
    with track_progress("Searching CNN settings", trial_count) as advance:
        front = search_pareto_front(points, evaluate_candidate, trial_count, task.spec.seed)
    task.training_metadata["paretoFront"] = [
        {
            "error": trial.error,
            "cost": trial.cost,
            "settings": candidates[trial.point_index][0],
            "chosen": trial is front[0],
        }
        for trial in front
    ]
    best_architecture = candidates[front[0].point_index][1]
    return train_deep_model(replace(task, budget=task.budget - search_cost), best_architecture, "cnn")
