"""Caches lists of child objects between reconciles.

Objects that users write (the Namespace and the four custom resources) are never cached. Every watch event
and every write by the operator invalidates the affected list, so a cached list can only lack a very recent
change by another client.
"""

import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from kubernetes.client import ApiClient

from idsoperator.api_client import KubernetesClient
from idsoperator.kinds import MANAGED_KINDS, POD, JsonObject, ObjectKind, get_kind

# Shorter than the idle resync period, so that a resync recovers from a lost event.
MAX_AGE_SECONDS = 120
MAX_CACHED_BYTES = 256 * 1024


@dataclass
class _CachedList:
    read_time: float
    items_json: str = ""
    """Serialized, which uses less memory and keeps a reconcile from mutating the cached items."""


class CachingKubernetesClient(KubernetesClient):
    """A KubernetesClient that caches the lists of MANAGED_KINDS for up to `max_age_seconds`.

    `expect_event` returns a context manager that wraps each status write.
    """

    def __init__(
        self,
        api_client: ApiClient,
        get_timeout: Callable[[], float],
        expect_event: Callable[[], AbstractContextManager[None]] = nullcontext,
        max_age_seconds: float = MAX_AGE_SECONDS,
    ) -> None:
        super().__init__(api_client, get_timeout)
        self._expect_event = expect_event
        self._max_age_seconds = max_age_seconds
        self._cached_lists: dict[tuple[str | None, ObjectKind], _CachedList] = {}

    def invalidate(self, namespace: str | None, *kinds: ObjectKind) -> None:
        """Drop the cached lists of `kinds` in `namespace`."""
        for kind in kinds:
            self._cached_lists.pop((namespace, kind), None)

    def list(self, kind: ObjectKind, namespace: str | None, selector: str = "") -> list[JsonObject]:
        """Return the objects of `kind` in `namespace`, from the cache if its entry is valid."""
        if kind not in MANAGED_KINDS:
            return super().list(kind, namespace, selector)
        entry = self._cached_lists.get((namespace, kind))
        if entry and entry.items_json and time.monotonic() - entry.read_time < self._max_age_seconds:
            return json.loads(entry.items_json)
        # Insert the entry before the request, so that an event during the request invalidates the response.
        entry = self._cached_lists[namespace, kind] = _CachedList(time.monotonic())
        items = super().list(kind, namespace, selector)
        if kind is not POD:
            # Pods must be at least as recent as their owners, or a finished Job would appear to have no
            # termination message.
            self.invalidate(namespace, POD)
        if len(items_json := json.dumps(items)) <= MAX_CACHED_BYTES:
            entry.items_json = items_json
        return items

    def replace_status(self, body: JsonObject, status: JsonObject) -> None:
        """Replace the status of `body`, and expect a watch event for the write."""
        with self._expect_event():
            super().replace_status(body, status)

    def _send_write(self, method: str, target: JsonObject, path: str, body: JsonObject) -> None:
        try:
            super()._send_write(method, target, path, body)
        finally:  # A failed write may have been applied, or may indicate that the cached list is stale.
            self.invalidate(target["metadata"]["namespace"], get_kind(target))
