"""The interface of the engines that run a stage's tasks: local threads, or Spark on a cluster.

An engine only maps. Shuffles go through the store (see shuffle.py), and callers combine results in task
order, so a stage's output depends neither on the engine nor on the worker count.
"""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import Protocol

MAX_TASKS = 64
"""Task limit for a step whose results the driver combines in memory, which bounds their total size."""


def split_into_batches[Item](
    items: Sequence[Item], min_size: int = 1, max_count: int = MAX_TASKS
) -> list[list[Item]]:
    """Split `items` into at most `max_count` contiguous batches. All but the last have `min_size` or more."""
    batch_size = max(min_size, -(-len(items) // max_count))
    return [list(batch) for batch in batched(items, batch_size, strict=False)]


class Engine(Protocol):
    """An executor of independent tasks."""

    def map[Task, Result](
        self, name: str, step: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Apply `step` to each of `tasks` and return the results in task order.

        `name` is the progress label. Results must be small: pass rows through the store.
        """
