"""The service's background threads, and the heartbeats that determine their health."""

import logging
import random
import threading
import time
import traceback
from collections.abc import Callable

from idscore.errors import IdscoreError, UnavailableError
from idscore.service.state_store import StateError

log = logging.getLogger(__name__)

STALL_TIMEOUT_SECONDS = 900
"""Exceeds the maximum poll interval plus a store's timeouts and retries."""
MAX_RETRY_AFTER_SECONDS = 600
"""The upper limit on the retry delay that a server can request."""


class BusyError(UnavailableError):
    """A server has requested a delay of `retry_after_seconds` before the next attempt."""

    def __init__(self, message: str, retry_after_seconds: float) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class StopRequested(BaseException):
    """Aborts a worker's step. It is a BaseException, so that `except Exception` does not catch it."""


def format_unexpected_error(error: Exception) -> str:
    """Return the type and source location of `error`. Its message is omitted, as it may contain a payload."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"unexpected {type(error).__name__} in {frame.name} ({frame.filename}:{frame.lineno})"


class Heartbeat:
    """Records a worker's progress, and carries its stop request."""

    def __init__(self, stall_timeout_seconds: float = STALL_TIMEOUT_SECONDS) -> None:
        self.stall_timeout_seconds = stall_timeout_seconds
        self.stop_event = threading.Event()
        self.count = 0
        self._last_time = time.monotonic()

    def record(self) -> None:
        """Record that the worker has made progress."""
        self.count += 1
        self._last_time = time.monotonic()

    def record_or_stop(self) -> None:
        """Raise StopRequested if `stop_event` is set, and otherwise record progress."""
        if self.stop_event.is_set():
            raise StopRequested
        self.record()

    def is_stalled(self) -> bool:
        """Return True if no progress has been recorded for `stall_timeout_seconds`."""
        return time.monotonic() - self._last_time > self.stall_timeout_seconds


class Worker(threading.Thread):
    """Calls `step` repeatedly: immediately if it returns True, and otherwise after `interval_seconds`.

    An IdscoreError other than StateError calls `on_error` and is retried. An unavailable store or sink does
    not make the worker unhealthy, because a restart would not help. While steps fail without recording a
    heartbeat, the backoff doubles up to `max_backoff_seconds`. Other errors end the thread and set `failure`.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[Heartbeat], bool],
        interval_seconds: float,
        max_backoff_seconds: float = 0,
        on_error: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.heartbeat = Heartbeat()
        self.failure: IdscoreError | None = None
        self._step, self._on_error = step, on_error
        self._interval_seconds = self._backoff_seconds = interval_seconds
        self._max_backoff_seconds = max(interval_seconds, max_backoff_seconds)
        self._last_error = ""
        self._run_final_step = False

    def run(self) -> None:
        try:
            while not self.heartbeat.stop_event.is_set():
                self.heartbeat.stop_event.wait(self._run_step())
            if self._run_final_step and not self._last_error:
                self._run_step()
        except StopRequested:
            pass
        except StateError as error:
            self.failure = error
        except Exception as error:
            self.failure = IdscoreError(f"{self.name}: {format_unexpected_error(error)}")

    def stop(self, run_final_step: bool = False) -> None:
        """Request the thread to stop. `run_final_step` runs one more step, unless the last step failed."""
        self._run_final_step = run_final_step
        self.heartbeat.stop_event.set()

    def is_healthy(self) -> bool:
        """Return True if the worker has neither failed nor stalled."""
        return not self.failure and not self.heartbeat.is_stalled()

    def _run_step(self) -> float:
        """Run one step, and return the delay in seconds before the next."""
        self.heartbeat.record()
        initial_count = self.heartbeat.count
        try:
            has_more_work = self._step(self.heartbeat)
        except StateError:
            raise
        except IdscoreError as error:
            return self._handle_transient_error(error, has_progressed=self.heartbeat.count != initial_count)
        if self._last_error:
            log.info("%s: recovered", self.name)
        self._last_error, self._backoff_seconds = "", self._interval_seconds
        return 0 if has_more_work else self._interval_seconds

    def _handle_transient_error(self, error: IdscoreError, has_progressed: bool) -> float:
        """Log `error` unless it repeats the last error, and return the retry delay in seconds."""
        if str(error) != self._last_error:
            log.error("%s: %s; retrying", self.name, error)
        self._last_error = str(error)
        self._on_error()
        doubled_seconds = min(2 * self._backoff_seconds, self._max_backoff_seconds)
        self._backoff_seconds = self._interval_seconds if has_progressed else doubled_seconds
        # Jitter prevents services that use the same sink from retrying simultaneously.
        delay_seconds = random.uniform(self._interval_seconds, self._backoff_seconds)
        if isinstance(error, BusyError):
            return max(delay_seconds, min(error.retry_after_seconds, MAX_RETRY_AFTER_SECONDS))
        return delay_seconds
