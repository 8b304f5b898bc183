"""Entry point of one operator replica, running in a pod."""

import logging
import os
import signal
import sys
import threading
from functools import partial

from kubernetes.client import ApiClient, Configuration
from kubernetes.config import load_incluster_config

from idsoperator.api_client import KubernetesClient
from idsoperator.config import CONFIG_VARIABLE, OperatorConfig
from idsoperator.controller import Controller
from idsoperator.health_server import start_health_server
from idsoperator.leader_election import LeaderElector
from idsoperator.manager import ControllerManager
from idsoperator.work_queue import MAX_RUNNING_RECONCILES

PORT = 8080
LEASE_TIMEOUT_SECONDS = 4


def _create_api_client() -> ApiClient:
    configuration = Configuration()
    load_incluster_config(
        configuration
    )  # Installs a hook that rereads the token when the kubelet rotates it.
    # urllib3 would retry a write without checking that this replica is still the leader.
    configuration.retries = False
    configuration.connection_pool_maxsize = MAX_RUNNING_RECONCILES
    return ApiClient(configuration)


def main() -> None:
    """Run the operator until SIGTERM or SIGINT."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kopf").setLevel(logging.WARNING)
    # After each read, a short reconcile waits this long for the GIL while a large namespace is being planned.
    sys.setswitchinterval(0.001)
    config, api_client = OperatorConfig.model_validate_json(os.environ[CONFIG_VARIABLE]), _create_api_client()
    # A separate connection pool: after an undetected network failure, a renewal must not try the
    # controller's stale connections.
    lease_client = KubernetesClient(_create_api_client(), lambda: LEASE_TIMEOUT_SECONDS)
    elector = LeaderElector(lease_client, os.environ["POD_NAMESPACE"], os.environ["POD_NAME"])
    manager = ControllerManager(elector, partial(Controller, api_client, config))
    probes = {"/healthz": manager.get_liveness_errors, "/readyz": manager.get_readiness_errors}
    start_health_server(os.environ["POD_IP"], PORT, probes)
    stop_event = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # Set the event from another thread: the handler may have interrupted `stop_event.wait`.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop_event.set).start())
    manager.run(stop_event)


if __name__ == "__main__":
    main()
