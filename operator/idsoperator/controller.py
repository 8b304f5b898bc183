"""The watches and reconciles that run during one leader term. A standby replica runs none of them."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from kubernetes.client import ApiClient

from idsoperator import metrics
from idsoperator.config import OperatorConfig
from idsoperator.kinds import MANAGED_KINDS, ObjectKind
from idsoperator.leader_election import LeaderTerm
from idsoperator.list_cache import CachingKubernetesClient
from idsoperator.reconcile import TransientFailures, reconcile_namespace
from idsoperator.watcher import ClusterWatcher
from idsoperator.work_queue import ReconcileScheduler

WATCH_STALL_TIMEOUT_SECONDS = 240
RECONCILE_STALL_TIMEOUT_SECONDS = 600
# Long enough for all of kopf's watches to start after the first of them has listed its objects.
RELIST_DELAY_SECONDS = 10


class Controller:
    """Starts the watcher and scheduler threads for `term`, and reconciles each namespace that changes.

    The liveness check fails once an expected watch event is `watch_stall_timeout_seconds` overdue.
    A namespace is read again without the cache `relist_delay_seconds` after kopf has listed it.
    """

    def __init__(
        self,
        api_client: ApiClient,
        config: OperatorConfig,
        term: LeaderTerm,
        watch_stall_timeout_seconds: float = WATCH_STALL_TIMEOUT_SECONDS,
        relist_delay_seconds: float = RELIST_DELAY_SECONDS,
    ) -> None:
        self.term = term
        self._config = config
        self._watch_stall_timeout_seconds = watch_stall_timeout_seconds
        self._relist_delay_seconds = relist_delay_seconds
        self._watcher = ClusterWatcher(api_client.configuration, self._handle_change)
        self._client = CachingKubernetesClient(
            api_client, term.get_remaining_seconds, self._watcher.expect_event
        )
        self._transient_failures: dict[str, TransientFailures] = defaultdict(dict)
        self._start_time = datetime.now(UTC)
        self._relist_times: dict[str, float] = {}
        self._scheduler = ReconcileScheduler(self._reconcile_namespace)
        self._stop_event = threading.Event()
        targets: dict[str, Callable[[], None]] = {
            "scheduler": self._scheduler.run,
            "kopf": partial(self._watcher.run, self._stop_event),
        }
        self._threads = [
            threading.Thread(target=target, name=name, daemon=True) for name, target in targets.items()
        ]
        for thread in self._threads:
            thread.start()
        metrics.LEADER.set(1)

    def stop(self, timeout_seconds: float) -> bool:
        """End the term, and return True if all running reconciles finish within `timeout_seconds`."""
        self.term.has_ended = True
        self._stop_event.set()
        is_drained = self._scheduler.stop(timeout_seconds)
        metrics.LEADER.set(0)
        metrics.RESOURCES.clear()
        return is_drained

    def get_liveness_errors(self) -> list[str]:
        """Return the errors that only a process restart can fix."""
        errors = [f"the {thread.name} thread has exited" for thread in self._threads if not thread.is_alive()]
        if (stalled_seconds := self._watcher.get_stalled_seconds()) > self._watch_stall_timeout_seconds:
            errors.append(f"the watches have been stalled for {stalled_seconds:.0f} s")
        if (running_seconds := self._scheduler.get_max_running_seconds()) > RECONCILE_STALL_TIMEOUT_SECONDS:
            errors.append(f"a reconcile has been running for {running_seconds:.0f} s")
        return [] if self.term.is_expired else errors

    def _handle_change(self, kind: ObjectKind, namespace: str, is_from_list: bool) -> None:
        if is_from_list:  # kopf lists after a gap in its watches, and a list omits deletions during the gap.
            self._relist_times[namespace] = time.monotonic() + self._relist_delay_seconds
        self._client.invalidate(namespace, kind)
        self._scheduler.enqueue(namespace)

    def _reconcile_namespace(self, namespace: str) -> float | None:
        if self._relist_times.get(namespace, math.inf) <= time.monotonic():
            del self._relist_times[namespace]
            self._client.invalidate(namespace, *MANAGED_KINDS)
        requeue_seconds = reconcile_namespace(
            self._client,
            self._config,
            namespace,
            transient_failures=self._transient_failures[namespace],
            term_start_time=self._start_time,
        )
        if requeue_seconds is None:
            self._client.invalidate(namespace, *MANAGED_KINDS)
            del self._transient_failures[namespace]
            self._relist_times.pop(namespace, None)
            return None
        return min(requeue_seconds, self._relist_times.get(namespace, math.inf) - time.monotonic())
