"""Leader election on a Lease, with client-go's algorithm: each replica uses only its local clock.

The Python client's election has no renewal timeout and never releases the Lease, so it is not used.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from idsoperator.api_client import ApiError, KubernetesClient
from idsoperator.kinds import LEASE, JsonObject

LEASE_NAME = "idscore-operator"
LEASE_DURATION_SECONDS = 15
# A request may start this long after the last renewal started. It must end 1 s before the Lease expires.
RENEW_DEADLINE_SECONDS = 10


class NotLeaderError(Exception):
    """A request was attempted after the leader term had expired."""


@dataclass
class LeaderTerm:
    """A continuous period as leader. An expired term is never renewed: another replica may have led since."""

    renew_time: float
    clock: Callable[[], float]
    has_ended: bool = False

    @property
    def is_expired(self) -> bool:
        """Whether the term was ended or has missed its renew deadline."""
        if self.clock() - self.renew_time >= RENEW_DEADLINE_SECONDS:
            self.has_ended = True
        return self.has_ended

    def get_remaining_seconds(self) -> float:
        """Return the timeout for a request that starts now. Raise NotLeaderError if the term has expired."""
        remaining_seconds = self.renew_time + LEASE_DURATION_SECONDS - 1 - self.clock()
        if self.is_expired:
            raise NotLeaderError
        return remaining_seconds


class LeaderElector:
    """Acquires, renews and releases the Lease in `namespace` as `identity`. `clock` returns seconds."""

    def __init__(
        self,
        client: KubernetesClient,
        namespace: str,
        identity: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client, self._namespace, self._identity, self._clock = client, namespace, identity, clock
        self._term: LeaderTerm | None = None
        self._observed_spec: JsonObject = {}
        self._observed_time = clock()

    @property
    def term(self) -> LeaderTerm | None:
        """The current term, or None if this replica is not the leader."""
        return self._term if self._term and not self._term.is_expired else None

    def acquire_or_renew_lease(self) -> None:
        """Renew the Lease, or acquire it if it is released or expired. Raise ApiError if a request fails."""
        start_time, lease = self._clock(), self._read_lease()
        # A deleted Lease remains valid until it expires, because its holder may not have seen the deletion.
        if lease and lease.get("spec", {}) != self._observed_spec:
            self._observed_spec, self._observed_time = lease.get("spec", {}), self._clock()
        holder = self._observed_spec.get("holderIdentity")
        if holder and holder != self._identity:
            self.end_term()
            duration_seconds = self._observed_spec.get("leaseDurationSeconds", LEASE_DURATION_SECONDS)
            if self._clock() - self._observed_time < duration_seconds:
                return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = self._observed_spec | {"leaseDurationSeconds": LEASE_DURATION_SECONDS, "renewTime": now}
        if holder != self._identity:
            transitions = self._observed_spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        try:
            if lease:
                self._client.replace(lease | {"spec": spec})
            else:
                metadata = {"name": LEASE_NAME, "namespace": self._namespace}
                self._client.create(LEASE.build_object(metadata, spec=spec))
        except ApiError as error:
            if error.code == HTTPStatus.CONFLICT:
                return
            raise
        self._observed_spec = spec
        self._term = self.term or LeaderTerm(start_time, self._clock)
        self._term.renew_time = start_time

    def end_term(self) -> None:
        """End the current term, if any, without writing the Lease."""
        if self._term:
            self._term.has_ended = True

    def release_lease(self) -> None:
        """Clear the holder, so that another replica can lead immediately. No write may be in flight."""
        self.end_term()
        lease = self._read_lease()
        if lease and lease.get("spec", {}).get("holderIdentity") == self._identity:
            self._client.replace(lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

    def _read_lease(self) -> JsonObject | None:
        try:
            return self._client.get(LEASE, self._namespace, LEASE_NAME)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            raise
