"""Watches every kind with kopf. An event reports only the kind and the namespace that changed.

There are no change handlers, timers or daemons, so kopf adds no finalizer and stores nothing in objects.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import kopf
from kubernetes.client import Configuration

from idsoperator import metrics
from idsoperator.kinds import MANAGED_KINDS, NAMESPACE, STAGE_KINDS, ObjectKind
from idsoperator.objects.metadata import MANAGED_SELECTOR, TENANT_LABEL

WATCH_SELECTORS: dict[ObjectKind, str] = {
    NAMESPACE: f"{TENANT_LABEL}=true",
    **dict.fromkeys(STAGE_KINDS, ""),
    **dict.fromkeys(MANAGED_KINDS, MANAGED_SELECTOR),
}
RETRY_SECONDS = 1
TOKEN_REFRESH_INTERVAL = timedelta(minutes=10)

log = logging.getLogger(__name__)


def _build_kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # On this timeout kopf kills the process, which must keep running to become the leader again.
    settings.process.ultimate_exiting_timeout = None
    settings.networking.error_backoffs = [1] * 10
    settings.watching.connect_timeout = 30
    settings.watching.server_timeout = 150
    settings.watching.client_timeout = 180
    settings.watching.chunk_size = 50
    for kind, selector in WATCH_SELECTORS.items():
        if selector:
            settings.watching.label_selectors[kind.api_version, kind.plural] = selector
    return settings


async def _run_kopf(registry: kopf.OperatorRegistry, stop_event: threading.Event) -> None:
    # kopf would wait for a threading.Event in a thread that keeps running after kopf fails.
    stop_flag = asyncio.Event()
    settings = _build_kopf_settings()
    kopf_task = asyncio.create_task(
        kopf.operator(
            registry=registry, settings=settings, clusterwide=True, standalone=True, stop_flag=stop_flag
        )
    )
    while not (await asyncio.wait([kopf_task], timeout=0.5))[0]:
        if stop_event.is_set():
            stop_flag.set()
    kopf_task.result()


class ClusterWatcher:
    """Calls `on_change(kind, namespace, is_from_list)` for each event, and detects stalled watches.

    `is_from_list` is True if the object came from a list response instead of a watch stream.
    """

    def __init__(
        self, configuration: Configuration, on_change: Callable[[ObjectKind, str, bool], None]
    ) -> None:
        self._configuration, self._on_change = configuration, on_change
        self._last_event_time = self._event_expected_time = time.monotonic()

    def run(self, stop_event: threading.Event) -> None:
        """Run kopf until `stop_event` is set, restarting it whenever it exits.

        kopf exits when a watch fails or a watched kind is uninstalled, and lists every kind on a restart.
        """
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._get_connection_info)
        for kind in WATCH_SELECTORS:
            kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)(
                partial(self._handle_event, kind)
            )
        while not stop_event.is_set():
            try:
                asyncio.run(_run_kopf(registry, stop_event))
            except Exception as error:
                log.warning("restarting the watches after an error: %r", error)
                metrics.WATCH_ERRORS.inc()
                self._mark_event_expected(time.monotonic())
            stop_event.wait(RETRY_SECONDS)

    @contextmanager
    def expect_event(self) -> Iterator[None]:
        """Wrap a write that must produce a watch event, which may arrive before the write returns."""
        start_time = time.monotonic()
        yield
        self._mark_event_expected(start_time)

    def _mark_event_expected(self, expected_time: float) -> None:
        if self._event_expected_time <= self._last_event_time:
            self._event_expected_time = expected_time

    def get_stalled_seconds(self) -> float:
        """Return how long an expected event has been overdue, or 0 if no event is pending."""
        is_event_pending = self._event_expected_time > self._last_event_time
        return time.monotonic() - self._event_expected_time if is_event_pending else 0

    async def _handle_event(
        self, kind: ObjectKind, *, type: str | None, namespace: str | None, name: str | None, **_: Any
    ) -> None:
        self._last_event_time = time.monotonic()
        self._on_change(kind, str(namespace or name), type is None)

    async def _get_connection_info(self, **_: Any) -> kopf.ConnectionInfo:
        # The kubelet rotates the token. Without an expiration, kopf reuses a token until it is rejected.
        header = self._configuration.auth_settings().get("BearerToken", {}).get("value") or ""
        return kopf.ConnectionInfo(
            server=self._configuration.host,
            ca_path=self._configuration.ssl_ca_cert,
            token=header.partition(" ")[2] or None,
            expiration=datetime.now(UTC) + TOKEN_REFRESH_INTERVAL,
        )
