"""Schedules the reconciles of each namespace: after its events, and at the time its last reconcile requested.

A namespace has at most one running reconcile and one queue entry, and the earliest due time runs first.
Slow reconciles use a separate pool, so that large or hanging tenants cannot starve the others.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from idsoperator import metrics
from idsoperator.api_client import ApiError, ListTooLargeError
from idsoperator.leader_election import NotLeaderError

MAX_RUNNING_PER_POOL = 4
MAX_RUNNING_RECONCILES = 16
SLOW_RECONCILE_SECONDS = 1
# Coalesces a burst of events, such as one `kubectl apply`, into one reconcile.
DEBOUNCE_SECONDS = 0.02
MAX_COOLDOWN_SECONDS = 5
MAX_BACKOFF_SECONDS = 30

log = logging.getLogger(__name__)


@dataclass
class _QueueEntry:
    requested_time: float = math.inf
    cooldown_end_time: float = 0
    start_time: float | None = None
    """The start of the running reconcile, or None if none is running."""
    is_slow: bool = False
    failure_count: int = 0

    @property
    def due_time(self) -> float:
        return max(self.requested_time, self.cooldown_end_time)


class WorkQueue:
    """The scheduling policy, without a clock or threads. Each `now` is a monotonic time in seconds."""

    def __init__(self, max_backoff_seconds: float = MAX_BACKOFF_SECONDS) -> None:
        self.entries: dict[str, _QueueEntry] = {}
        self._max_backoff_seconds = max_backoff_seconds

    def enqueue(self, namespace: str, now: float) -> None:
        """Request a reconcile of `namespace` after the debounce delay."""
        entry = self.entries.setdefault(namespace, _QueueEntry())
        entry.requested_time = min(entry.requested_time, now + DEBOUNCE_SECONDS)

    def dequeue(self, now: float) -> str | None:
        """Return the next namespace to reconcile and mark it as running, or return None if none can start."""
        slow_flags = [
            entry.is_slow or now - start_time >= SLOW_RECONCILE_SECONDS
            for entry, start_time in self._get_running_entries()
        ]
        candidates = [
            (entry.due_time, namespace)
            for namespace, entry in self.entries.items()
            if entry.start_time is None
            and entry.due_time <= now
            and slow_flags.count(entry.is_slow) < MAX_RUNNING_PER_POOL
        ]
        if not candidates or len(slow_flags) >= MAX_RUNNING_RECONCILES:
            return None
        due_time, namespace = min(candidates)
        metrics.QUEUE_SECONDS.observe(now - due_time)
        self.entries[namespace].requested_time, self.entries[namespace].start_time = math.inf, now
        return namespace

    def finish_reconcile(
        self, namespace: str, now: float, requeue_seconds: float | None, has_failed: bool = False
    ) -> None:
        """Record the end of a reconcile, and request the next in `requeue_seconds` unless that is None."""
        entry = self.entries[namespace]
        assert entry.start_time is not None
        duration, entry.start_time = now - entry.start_time, None
        metrics.RECONCILE_SECONDS.observe(duration)
        metrics.RECONCILES.labels("error" if has_failed else "ok").inc()
        entry.is_slow = duration >= SLOW_RECONCILE_SECONDS
        entry.failure_count = entry.failure_count + 1 if has_failed else 0
        backoff = min(2 ** min(entry.failure_count - 1, 10), self._max_backoff_seconds) if has_failed else 0
        # Events do not shorten the cooldown, so an event storm uses at most half of a worker's time.
        entry.cooldown_end_time = now + max(backoff, min(duration, MAX_COOLDOWN_SECONDS))
        if requeue_seconds is not None:
            entry.requested_time = min(entry.requested_time, now + requeue_seconds)
        if entry.requested_time == math.inf:
            del self.entries[namespace]

    def get_wait_seconds(self, now: float) -> float:
        """Return the seconds until `dequeue` may succeed without any other call."""
        deadlines = [entry.due_time for entry in self.entries.values()]
        deadlines += [start_time + SLOW_RECONCILE_SECONDS for _, start_time in self._get_running_entries()]
        return min((deadline - now for deadline in deadlines if deadline > now), default=math.inf)

    def get_max_running_seconds(self, now: float) -> float:
        """Return the age of the oldest running reconcile, or 0 if none is running."""
        return max((now - start_time for _, start_time in self._get_running_entries()), default=0)

    def _get_running_entries(self) -> list[tuple[_QueueEntry, float]]:
        return [(entry, entry.start_time) for entry in self.entries.values() if entry.start_time is not None]


class ReconcileScheduler:
    """Runs each due reconcile in a new thread.

    `reconcile_namespace` returns the seconds until the next reconcile, or None if none is needed.
    """

    def __init__(
        self,
        reconcile_namespace: Callable[[str], float | None],
        max_backoff_seconds: float = MAX_BACKOFF_SECONDS,
    ) -> None:
        self._reconcile_namespace = reconcile_namespace
        self._queue = WorkQueue(max_backoff_seconds)
        self._condition = threading.Condition()
        self._is_stopped = False

    def enqueue(self, namespace: str) -> None:
        """Request a reconcile of `namespace`."""
        with self._condition:
            self._queue.enqueue(namespace, time.monotonic())
            self._condition.notify_all()

    def get_max_running_seconds(self) -> float:
        """Return the age of the oldest running reconcile, or 0 if none is running."""
        with self._condition:
            return self._queue.get_max_running_seconds(time.monotonic())

    def run(self) -> None:
        """Start reconciles as they become due, until `stop` is called."""
        with self._condition:
            while not self._is_stopped:
                now = time.monotonic()
                if namespace := self._queue.dequeue(now):
                    threading.Thread(target=self._run_reconcile, args=[namespace], daemon=True).start()
                else:
                    self._condition.wait(min(self._queue.get_wait_seconds(now), 60))

    def stop(self, timeout_seconds: float) -> bool:
        """Stop starting reconciles, and return True if the running ones finish within `timeout_seconds`."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify_all()
            return self._condition.wait_for(lambda: not self.get_max_running_seconds(), timeout_seconds)

    def _run_reconcile(self, namespace: str) -> None:
        requeue_seconds: float | None = 0
        has_failed = True
        try:
            requeue_seconds, has_failed = self._reconcile_namespace(namespace), False
        except NotLeaderError:
            has_failed = False
        except (ApiError, ListTooLargeError) as error:
            log.warning("%s: the reconcile was aborted and will be retried: %s", namespace, error)
        except Exception:
            log.exception("%s: the pass failed with an unexpected error and will be retried", namespace)
        with self._condition:
            self._queue.finish_reconcile(namespace, time.monotonic(), requeue_seconds, has_failed)
            self._condition.notify_all()
