import threading

from idscore.errors import UnavailableError
from idscore.service import workers
from idscore.service.workers import MAX_RETRY_AFTER_SECONDS, BusyError, Worker


def test_transient_error_is_retried_and_logged_once(caplog):
    errors = iter([UnavailableError("down")] * 3)

    def run_step(heartbeat):
        if error := next(errors, None):
            raise error
        heartbeat.stop_event.set()

    worker = Worker("inputs", run_step, interval_seconds=0)
    worker.run()
    assert worker.is_healthy()
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == [
        "inputs: down; retrying"
    ]


def test_unexpected_error_fails_worker_and_omits_payload():
    worker = Worker("inputs", lambda heartbeat: int("password=hunter2"), interval_seconds=0)
    worker.run()
    assert not worker.is_healthy()
    assert "ValueError" in str(worker.failure)
    assert "hunter2" not in str(worker.failure)


def test_stalled_worker_is_unhealthy():
    step_started, step_released = threading.Event(), threading.Event()
    worker = Worker(
        "inputs", lambda heartbeat: step_started.set() or step_released.wait(), interval_seconds=0
    )
    worker.start()
    step_started.wait()
    assert worker.is_healthy()
    worker.heartbeat.stall_timeout_seconds = -1
    assert worker.is_alive() and not worker.is_healthy()
    worker.stop()
    step_released.set()
    worker.join()


def record_delays(steps, monkeypatch):
    """Return the worker's maximum delay after each of `steps`, which are (has_progress, error) pairs."""
    steps, delays = list(steps), []

    def run_step(heartbeat):
        has_progress, error = steps.pop(0)
        if not steps:
            heartbeat.stop_event.set()
        if has_progress:
            heartbeat.record()
        if error:
            raise error

    worker = Worker("sink", run_step, interval_seconds=1, max_backoff_seconds=10)
    monkeypatch.setattr(workers.random, "uniform", max)
    monkeypatch.setattr(worker.heartbeat.stop_event, "wait", delays.append)
    worker.run()
    return delays


def test_backoff_doubles_until_step_makes_progress(monkeypatch):
    failure, partial_failure = (False, UnavailableError("down")), (True, UnavailableError("down"))
    success = (False, None)
    steps = [*[failure] * 5, partial_failure, failure, success, failure]
    assert record_delays(steps, monkeypatch) == [2, 4, 8, 10, 10, 1, 2, 1, 2]


def test_retry_after_is_honoured_up_to_maximum(monkeypatch):
    steps = [(False, BusyError("busy", seconds)) for seconds in (30, 0, 1e9)]
    assert record_delays(steps, monkeypatch) == [30, 4, MAX_RETRY_AFTER_SECONDS]
    assert MAX_RETRY_AFTER_SECONDS < workers.STALL_TIMEOUT_SECONDS
