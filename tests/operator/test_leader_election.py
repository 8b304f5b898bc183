"""Leader election, against an in-memory fake of the Lease API with a manual clock."""

import copy
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idsoperator.api_client import ApiError
from idsoperator.leader_election import (
    LEASE_DURATION_SECONDS,
    RENEW_DEADLINE_SECONDS,
    LeaderElector,
    NotLeaderError,
)
from idsoperator.manager import ControllerManager


class FakeLeaseServer:
    """Stores one Lease with optimistic concurrency. `before_write` is called once, before the next write."""

    def __init__(self):
        self.now, self.lease, self.version, self.is_down = 0, None, 0, False
        self.before_write = lambda: None

    def create_electors(self):
        return [LeaderElector(self, "system", identity, lambda: self.now) for identity in "ab"]

    def get(self, *_):
        if self.is_down or not self.lease:
            raise ApiError(503 if self.is_down else 404, "no Lease available")
        return copy.deepcopy(self.lease)

    def replace(self, body):
        hook, self.before_write = self.before_write, lambda: None
        hook()
        if body["metadata"].get("resourceVersion") != (self.version if self.lease else None):
            raise ApiError(409, "conflict")
        self.version += 1
        # renewTime comes from the wall clock, which may not advance between two writes in a test.
        spec = body["spec"] | {"renewTime": self.version}
        self.lease = {"metadata": {"resourceVersion": self.version}, "spec": spec}

    create = replace


def run_election_steps(*electors):
    for elector in electors:
        elector.acquire_or_renew_lease()


def test_term_without_renewal_expires_before_another_replica_acquires_the_lease():
    server = FakeLeaseServer()
    elector_a, elector_b = server.create_electors()
    run_election_steps(elector_a, elector_b)
    term = elector_a.term
    assert term.get_remaining_seconds() < LEASE_DURATION_SECONDS
    server.now = RENEW_DEADLINE_SECONDS
    with pytest.raises(NotLeaderError):
        term.get_remaining_seconds()
    run_election_steps(elector_b)
    assert not elector_b.term
    server.now = LEASE_DURATION_SECONDS
    run_election_steps(elector_b, elector_a)
    assert elector_b.term and not elector_a.term
    assert (server.lease["spec"]["holderIdentity"], server.lease["spec"]["leaseTransitions"]) == ("b", 1)


def test_release_lease_transfers_leadership_immediately_only_when_called_by_the_leader():
    server = FakeLeaseServer()
    elector_a, elector_b = server.create_electors()
    run_election_steps(elector_a)
    elector_b.release_lease()
    run_election_steps(elector_b)
    assert not elector_b.term
    elector_a.release_lease()
    run_election_steps(elector_b)
    assert elector_b.term and not elector_a.term


def test_concurrent_lease_acquisition_elects_one_leader():
    server = FakeLeaseServer()
    elector_a, elector_b = server.create_electors()
    server.before_write = elector_b.acquire_or_renew_lease
    run_election_steps(elector_a)
    assert elector_b.term and not elector_a.term


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", "slow a", "down", "delete"]), st.integers(0, 9))))
def test_write_deadlines_of_two_replicas_never_overlap_under_random_failures(steps):
    server = FakeLeaseServer()
    elector_a, elector_b = server.create_electors()
    run_election_steps(elector_a, elector_b)
    write_deadlines = {elector_a: 0, elector_b: 0}
    for action, seconds in steps:
        server.now += seconds
        server.is_down = action == "down"
        if action == "slow a":
            server.before_write = lambda: setattr(server, "now", server.now + 12)
        if action == "delete":
            with suppress(ApiError):
                run_election_steps(elector_a, elector_b, elector_a)
            server.lease = None
        with suppress(ApiError):
            run_election_steps(elector_b if action == "b" else elector_a)
        for elector, peer in [(elector_a, elector_b), (elector_b, elector_a)]:
            if elector.term:
                assert write_deadlines[peer] <= server.now
                write_deadlines[elector] = server.now + elector.term.get_remaining_seconds()


def test_manager_stays_live_during_api_outage_and_restarts_controller_afterwards():
    server, calls = FakeLeaseServer(), []

    def start_controller(term):
        calls.append("start")
        return SimpleNamespace(
            term=term, stop=lambda timeout_seconds: calls.append("stop"), get_liveness_errors=list
        )

    manager, standby = (ControllerManager(elector, start_controller) for elector in server.create_electors())
    assert manager.get_readiness_errors()
    manager.update_leadership()
    standby.update_leadership()
    assert not standby.get_readiness_errors()
    for now, is_down, expected_call_count in [(5, True, 1), (7, False, 1), (30, True, 2), (31, False, 3)]:
        server.now, server.is_down = now, is_down
        manager.update_leadership()
        assert calls == ["start", "stop", "start"][:expected_call_count]
        assert not manager.get_liveness_errors()
