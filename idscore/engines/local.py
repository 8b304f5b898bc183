"""The thread-pool engine. CPU-intensive steps are compiled or Arrow code, which releases the GIL."""

from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool

import pyarrow as pa

from idscore.progress import track_progress
from idscore.storage.write_cancellation import WritePermit


class LocalEngine:
    """An engine that runs tasks on `workers` threads (default: the CPU count, at most 8)."""

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or min(pa.cpu_count(), 8)

    def map[Task, Result](
        self, name: str, step: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Apply `step` to each of `tasks`. After a failure, tasks that are still running cannot write."""
        results, permit = [], WritePermit()
        try:
            # ThreadPool uses daemon threads, so Ctrl-C does not wait for a long task.
            with track_progress(name, len(tasks)) as advance, ThreadPool(self.workers, permit.grant) as pool:
                for result in pool.imap(step, tasks):
                    results.append(result)
                    advance(1)
        finally:
            permit.revoke()
        return results
