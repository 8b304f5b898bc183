"""Converts a budget of multiply-adds to a training schedule."""

import math

from idscore.errors import InputError
from idscore.models.base import TrainingTask

TRAINING_COST_FACTOR = 3
"""Training on a row costs about three times as much as scoring it."""
MIN_BATCH_ROWS, MAX_BATCH_ROWS = 32, 512
MIN_TRAINING_ROWS = 100 * MIN_BATCH_ROWS
"""After fewer than 100 steps, a network is still close to its random initialization."""


def compute_min_training_cost(row_cost: int) -> int:
    """Return the multiply-adds of the shortest useful training. `row_cost` is those to score one row."""
    return TRAINING_COST_FACTOR * MIN_TRAINING_ROWS * row_cost


def check_budget(task: TrainingTask, required_cost: float, purpose: str, alternative: str) -> None:
    """Raise InputError if `task.budget` is below `required_cost` multiply-adds.

    `purpose` and `alternative` are verb phrases for the message.
    """
    if task.budget < required_cost:
        min_budget = math.ceil(required_cost * len(set(task.spec.candidates)) / 1e9)
        raise InputError(
            f"modelTemplate.budget is too small to {purpose}: it is {task.spec.budget}, expected at least "
            f"{min_budget} with these candidates, and a larger budget trains better. "
            f"Raise it, or {alternative}"
        )


def plan_training_steps(task: TrainingTask, row_cost: int, schedule_scale: float) -> tuple[int, int]:
    """Return the step count and the batch size. A short run uses small batches, to get enough steps.

    `row_cost` is the multiply-adds to score one row, and `schedule_scale` scales the number of rows.
    """
    target_rows = max(task.spec.epochs * len(task.train), 3 * MIN_TRAINING_ROWS)
    row_count = schedule_scale * min(target_rows, task.budget / (TRAINING_COST_FACTOR * row_cost))
    batch_size = min(max(int(row_count / 1000), MIN_BATCH_ROWS), MAX_BATCH_ROWS)
    return int(row_count / batch_size), batch_size
