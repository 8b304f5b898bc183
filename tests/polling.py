"""Polling for tests that wait on another thread or process."""

import time


def wait_until(predicate, timeout_seconds=120, poll_interval_seconds=0.1):
    """Return the first truthy result of `predicate`, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s; last result: {result!r}"
        time.sleep(poll_interval_seconds)
    return result
