"""Runs the service until it receives a signal, or a worker fails permanently."""

import logging
import signal
import socket
import threading

import uvicorn

from idscore.api.serving import TOKEN_VARIABLE, ServingSettings
from idscore.detection.bundle import Bundle
from idscore.errors import IdscoreError
from idscore.service.http.app import create_app
from idscore.service.http.warmup import warm_up_scoring
from idscore.service.metrics import ServiceMetrics
from idscore.service.supervisor import Supervisor
from idscore.storage.router import Storage

log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 5
DRAIN_SECONDS = 7
"""The time for Kubernetes to remove this pod's endpoint. Idle keep-alive connections expire within it."""
SHUTDOWN_TIMEOUT_SECONDS = 20
"""The time for in-flight requests. With DRAIN_SECONDS, it fits a pod's 30 s termination grace period."""


class _SupervisedServer(uvicorn.Server):
    """A uvicorn server that also exits when a worker of `supervisor` has failed."""

    def __init__(self, config: uvicorn.Config, supervisor: Supervisor) -> None:
        super().__init__(config)
        self._supervisor = supervisor

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or bool(self._supervisor.get_failure())


def _open_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket. Raise IdscoreError if the address cannot be bound."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise IdscoreError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, small responses take 40 ms longer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_service(
    bundle: Bundle,
    storage: Storage,
    serving: ServingSettings,
    state_url: str,
    address: tuple[str, int],
    token: str,
    in_cluster: bool,
) -> None:
    """Serve HTTP on `address` (host, port) and process the inputs, until SIGTERM or SIGINT.

    An empty `token` disables HTTP scoring. With a token and `in_cluster`, shutdown begins with a drain of
    DRAIN_SECONDS. If a worker fails permanently, its error is raised.
    """
    host, port = address
    metrics = ServiceMetrics(bundle, serving)
    supervisor = Supervisor(bundle, storage, serving, state_url, metrics)
    # The warm-up runs in a thread, so that the server can respond to probes during it.
    warmup_thread = threading.Thread(target=warm_up_scoring, args=[bundle], daemon=True)

    def is_ready() -> bool:
        return not warmup_thread.is_alive() and supervisor.is_ready() and not server.should_exit

    config = uvicorn.Config(
        create_app(bundle, serving.http, token, metrics, supervisor.is_healthy, is_ready),
        log_config=None,
        log_level="warning",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_lame_duck=DRAIN_SECONDS if in_cluster and token else 0,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = _SupervisedServer(config, supervisor)
    # uvicorn re-raises the signal after shutdown, and the default handler would then terminate the process.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, server.handle_exit)
    # Bind before starting the workers: a second instance that cannot bind must not take over the state.
    with _open_listener(host, port) as listener:
        log.info("model %s, listening on %s port %d", bundle.version, host, listener.getsockname()[1])
        if token:
            warmup_thread.start()
        else:
            log.info("HTTP scoring is disabled until %s is set", TOKEN_VARIABLE)
        supervisor.start()
        try:
            server.run([listener])
        finally:
            supervisor.stop()
            if warmup_thread.is_alive():
                warmup_thread.join()  # Native code that outlives the interpreter can abort it.
    if failure := supervisor.get_failure():
        raise failure
