"""The work queue's scheduling policy, and the scheduler thread."""

import queue
import threading

from idsoperator.api_client import ApiError
from idsoperator.work_queue import (
    MAX_BACKOFF_SECONDS,
    MAX_RUNNING_PER_POOL,
    MAX_RUNNING_RECONCILES,
    SLOW_RECONCILE_SECONDS,
    ReconcileScheduler,
    WorkQueue,
)


def dequeue_all(work_queue, now):
    return list(iter(lambda: work_queue.dequeue(now), None))


def create_queue(namespaces, now=0):
    work_queue = WorkQueue()
    for namespace in namespaces:
        work_queue.enqueue(namespace, now)
    return work_queue


def test_event_burst_is_coalesced_and_dequeued_after_cooldown():
    work_queue = create_queue(["busy"] * 100)
    assert dequeue_all(work_queue, 1) == ["busy"]
    for _ in range(100):
        work_queue.enqueue("busy", 1.1)
    assert not dequeue_all(work_queue, 1.4)
    work_queue.finish_reconcile("busy", 1.5, None)
    work_queue.enqueue("busy", 1.6)
    work_queue.enqueue("fast", 1.7)
    assert dequeue_all(work_queue, 1.9) == ["fast"]
    assert dequeue_all(work_queue, 2) == ["busy"]
    work_queue.finish_reconcile("busy", 2.1, None)
    assert "busy" not in work_queue.entries


def test_hanging_reconciles_free_their_slots_in_the_fast_pool():
    work_queue = create_queue(f"hangs-{index}" for index in range(MAX_RUNNING_PER_POOL))
    assert len(dequeue_all(work_queue, 1)) == MAX_RUNNING_PER_POOL
    work_queue.enqueue("fast", 1)
    assert not dequeue_all(work_queue, 1.5)
    assert work_queue.get_wait_seconds(1.5) == SLOW_RECONCILE_SECONDS - 0.5
    assert dequeue_all(work_queue, 1 + SLOW_RECONCILE_SECONDS) == ["fast"]
    assert work_queue.get_max_running_seconds(100) == 99


def test_slow_tenants_are_scheduled_fairly_without_delaying_a_fast_tenant():
    slow_namespaces = {f"slow-{index}" for index in range(50)}
    work_queue, now, dequeued = create_queue(slow_namespaces), 0, []
    for _ in range(26):
        started = dequeue_all(work_queue, now := now + 10)
        if slow_namespaces <= set(dequeued):
            work_queue.enqueue("fast", now)
            assert dequeue_all(work_queue, now + 0.1) == ["fast"]
            work_queue.finish_reconcile("fast", now + 0.2, None)
        dequeued += started
        for namespace in started:
            work_queue.finish_reconcile(namespace, now + 5, 0)
    assert min(map(dequeued.count, slow_namespaces)) == 2


def test_running_reconciles_are_limited_to_the_maximum():
    work_queue = create_queue(map(str, range(100)))
    assert sum(len(dequeue_all(work_queue, now)) for now in range(100)) == MAX_RUNNING_RECONCILES


def test_backoff_ignores_events_and_resets_after_a_success():
    work_queue, now, delays = create_queue(["failing"]), 1, []
    for has_failed in [True] * 7 + [False, True]:
        assert work_queue.dequeue(now) == "failing"
        work_queue.finish_reconcile("failing", now, 0, has_failed)
        work_queue.enqueue("failing", now)
        delays.append(work_queue.entries["failing"].due_time - now)
        now += delays[-1]
    assert delays == [1, 2, 4, 8, 16, MAX_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, 0, 1]


def test_scheduler_retries_and_resyncs_without_events_and_drains_on_stop():
    outcomes = [KeyError(), ApiError(503, "down"), 0]
    blocked_namespaces, unblock_event = queue.Queue(), threading.Event()

    def reconcile_namespace(namespace):
        if not outcomes:
            blocked_namespaces.put(namespace)
            unblock_event.wait(60)
        elif isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return 0

    scheduler = ReconcileScheduler(reconcile_namespace, max_backoff_seconds=0)
    threading.Thread(target=scheduler.run, daemon=True).start()
    scheduler.enqueue("acme")
    assert blocked_namespaces.get(timeout=60) == "acme"
    assert not scheduler.stop(0)
    unblock_event.set()
    assert scheduler.stop(60)
    assert blocked_namespaces.empty()
