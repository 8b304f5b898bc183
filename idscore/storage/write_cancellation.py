"""Cancellation of storage writes. A thread cannot be killed, so a cancelled task fails at its next write.

Otherwise the task would continue to write records, including payloads, to a directory that was just cleared.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from idscore.errors import IdscoreError

_thread_state = threading.local()


def _get_thread_permits() -> tuple[WritePermit, ...]:
    return getattr(_thread_state, "permits", ())


class WritePermit:
    """A revocable permission for the threads of a pool to write to storage.

    The threads also inherit the permits of the thread that created this permit.
    """

    def __init__(self) -> None:
        self._parent_permits, self._condition = _get_thread_permits(), threading.Condition()
        self._active_write_count, self._is_revoked = 0, False

    def grant(self) -> None:
        """Attach this permit and its parent permits to the calling thread."""
        _thread_state.permits = (*self._parent_permits, self)

    def revoke(self) -> None:
        """Reject new writes, and wait for the active writes to finish."""
        with self._condition:
            self._is_revoked = True
            self._condition.wait_for(lambda: not self._active_write_count)

    @contextmanager
    def track_write(self, url: str) -> Iterator[None]:
        """Count the block as an active write to `url`. Raise IdscoreError if the permit is revoked."""
        with self._condition:
            if self._is_revoked:
                raise IdscoreError(f"{url}: not written, because its step was cancelled")
            self._active_write_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._active_write_count -= 1
                self._condition.notify_all()


@contextmanager
def guard_write(url: str) -> Iterator[None]:
    """Register a write to `url` with the calling thread's permits. Raise IdscoreError if one is revoked."""
    with ExitStack() as stack:
        for permit in _get_thread_permits():
            stack.enter_context(permit.track_write(url))
        yield
