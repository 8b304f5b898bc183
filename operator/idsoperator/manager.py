"""The main loop of a replica: runs a Controller while it holds the Lease, and releases it on shutdown."""

import logging
import threading
import time
from collections.abc import Callable

from idsoperator.api_client import ApiError
from idsoperator.controller import Controller
from idsoperator.leader_election import LEASE_DURATION_SECONDS, LeaderElector, LeaderTerm

RENEW_INTERVAL_SECONDS = 2
STANDBY_INTERVAL_SECONDS = 1
DRAIN_TIMEOUT_SECONDS = 10
ELECTION_STALL_TIMEOUT_SECONDS = 60
LEASE_UNREACHABLE_TIMEOUT_SECONDS = 2 * LEASE_DURATION_SECONDS

log = logging.getLogger(__name__)


class ControllerManager:
    """Calls `start_controller` at the start of each leader term, and stops the Controller at its end."""

    def __init__(self, elector: LeaderElector, start_controller: Callable[[LeaderTerm], Controller]) -> None:
        self._elector, self._start_controller = elector, start_controller
        self._controller: Controller | None = None
        self._last_attempt_time = time.monotonic()
        self._last_response_time: float | None = None

    def run(self, stop_event: threading.Event) -> None:
        """Run the election loop until `stop_event` is set, then stop the Controller and release the Lease."""
        while not stop_event.is_set():
            self.update_leadership()
            stop_event.wait(RENEW_INTERVAL_SECONDS if self._controller else STANDBY_INTERVAL_SECONDS)
        # If a write is still in flight, let the Lease expire instead of releasing it.
        if self._controller is None or self._controller.stop(DRAIN_TIMEOUT_SECONDS):
            try:
                self._elector.release_lease()
            except ApiError as error:
                log.warning("cannot release the Lease: %s", error)

    def update_leadership(self) -> None:
        """Try once to acquire or renew the Lease, and start or stop the Controller accordingly."""
        try:
            self._elector.acquire_or_renew_lease()
            self._last_response_time = time.monotonic()
        except ApiError as error:
            log.warning("cannot read or renew the Lease: %s", error)
        self._last_attempt_time = time.monotonic()
        term = self._elector.term
        if self._controller and self._controller.term is not term:
            log.warning("lost leadership")
            self._controller.stop(timeout_seconds=0)
            self._controller = None
        if term and not self._controller:
            log.info("acquired leadership")
            self._controller = self._start_controller(term)

    def get_liveness_errors(self) -> list[str]:
        """Return the errors that require a restart. An API server outage is not one of them."""
        if time.monotonic() - self._last_attempt_time > ELECTION_STALL_TIMEOUT_SECONDS:
            return [f"the leader-election loop has not run for {ELECTION_STALL_TIMEOUT_SECONDS} s"]
        return controller.get_liveness_errors() if (controller := self._controller) else []

    def get_readiness_errors(self) -> list[str]:
        """Return an error if the Lease is unreachable, else the liveness errors."""
        response_time = self._last_response_time
        if response_time is None or time.monotonic() - response_time > LEASE_UNREACHABLE_TIMEOUT_SECONDS:
            return [f"no Lease request has succeeded in the last {LEASE_UNREACHABLE_TIMEOUT_SECONDS} s"]
        return self.get_liveness_errors()
