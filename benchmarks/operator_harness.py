"""A real control plane without a node, real operator processes, and a fake kubelet."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from idscore.api.stage_request import STAGE_REQUEST_VARIABLE
from idsoperator.kinds import JsonObject
from idsoperator.objects.metadata import MANAGED_SELECTOR, compute_digest
from tests.polling import wait_until

REPOSITORY = Path(__file__).resolve().parents[1]
SYSTEM_NAMESPACE = "idscore-system"
OPERATOR_ACCOUNT = f"system:serviceaccount:{SYSTEM_NAMESPACE}:idscore-operator"
NODES = ["root", "0", "1", "2", "3", "4", "5"]
STAGE_SUMMARIES: dict[str, JsonObject] = {
    "dataset": {"records": 9, "rows": 8, "attacks": 3, "dropped": 0, "features": 5, "ngrams": 7},
    "tree": {"nodes": len(NODES), "depth": 1, "modelNodes": NODES},
    "model": {"rows": 8, "model": "network", "device": "cpu", "validationLoss": 0.25},
    "detector": {"version": "0" * 16, "threshold": 0.5, "recall": 0.9, "falsePositiveRate": 0.001},
}


def measure_wait(
    predicate: Callable[[], Any], timeout_seconds: float = 120, poll_interval_seconds: float = 0.05
) -> float:
    """Return the seconds until `predicate` is truthy, or fail after `timeout_seconds`."""
    start_time = time.monotonic()
    wait_until(predicate, timeout_seconds, poll_interval_seconds)
    return time.monotonic() - start_time


class ControlPlane:
    """An administrator's API client. It must run inside the testbed's Linux namespaces."""

    def __init__(self) -> None:
        if os.uname().nodename != "node1" or "STATE" not in os.environ:
            raise SystemExit("this runs inside the test cluster: use make bench-operator")
        self.state_directory = Path(os.environ["STATE"])
        pki = self.state_directory / "pki"
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1",
            6443,
            maxsize=16,
            ca_certs=str(pki / "ca.crt"),
            cert_file=str(pki / "admin.crt"),
            key_file=str(pki / "admin.key"),
        )

    def send_request(self, method: str, path: str, body: JsonObject | None = None) -> JsonObject:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._pool.request(method, path, json=body, headers={"Content-Type": content_type})
        if response.status >= 400:
            raise RuntimeError(f"{method} {path}: {response.data.decode()}")
        return response.json()

    def start_watch(self, path: str, on_event: Callable[[str, JsonObject], None], selector: str = "") -> None:
        """Call `on_event(type, object)` from a daemon thread for each watch event on `path`."""

        def read_events() -> Iterator[JsonObject]:
            fields = {"watch": "true", "resourceVersion": "0", "labelSelector": selector}
            return map(json.loads, self._pool.request("GET", path, fields=fields, preload_content=False))

        def watch_forever() -> None:
            while True:
                try:
                    for event in read_events():
                        if event["type"] != "ERROR":
                            on_event(event["type"], event["object"])
                except urllib3.exceptions.HTTPError:
                    pass
                time.sleep(0.2)

        threading.Thread(target=watch_forever, daemon=True).start()

    def install(self) -> dict[str, str]:
        """Install the chart with zero replicas, and return the environment variables of its pods."""
        chart = ["helm", "install", "idscore", str(REPOSITORY / "charts/idscore"), "-n", SYSTEM_NAMESPACE]
        values = "--set=images.repository=localhost,operator.replicas=0"
        subprocess.run([*chart, "--create-namespace", values], check=True, stdout=subprocess.DEVNULL)
        request = {"spec": {"expirationSeconds": 7200}}
        token = self.send_request(
            "POST", f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/serviceaccounts/idscore-operator/token", request
        )
        mount = Path("/run/secrets/kubernetes.io/serviceaccount")  # The testbed has a private /run.
        mount.mkdir(parents=True)
        (mount / "token").write_text(token["status"]["token"])
        (mount / "ca.crt").write_bytes((self.state_directory / "pki/ca.crt").read_bytes())
        deployment = self.send_request(
            "GET", f"/apis/apps/v1/namespaces/{SYSTEM_NAMESPACE}/deployments/idscore-operator"
        )
        entries = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
        server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
        return server | {entry["name"]: entry["value"] for entry in entries if "value" in entry}

    def restart(self, seconds_down: int) -> None:
        command = [str(REPOSITORY / "tests/cluster/testbed/cluster"), "restart-apiserver", str(seconds_down)]
        subprocess.run(command, check=True)

    def get_audit_offset(self) -> int:
        return (self.state_directory / "logs/audit.log").stat().st_size

    def count_requests_since(self, offset: int) -> tuple[int, int]:
        """Return the operator's (reads, attempted writes) after audit log `offset`, excluding Leases."""
        with (self.state_directory / "logs/audit.log").open("rb") as log:
            log.seek(offset)
            entries = (
                json.loads(line)
                for line in log
                if line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")
            )
            verbs = [
                entry["verb"] for entry in entries if entry.get("objectRef", {}).get("resource") != "leases"
            ]
        reads = verbs.count("get") + verbs.count("list")
        return reads, len(verbs) - reads - verbs.count("watch")


class OperatorReplica:
    """A `python -m idsoperator` process with the environment of its pod."""

    def __init__(self, control_plane: ControlPlane, environment: dict[str, str], index: int) -> None:
        self.name, self._address = f"operator-{index}", f"127.0.0.{index + 1}"
        pod = {"POD_NAME": self.name, "POD_NAMESPACE": SYSTEM_NAMESPACE, "POD_IP": self._address}
        with (control_plane.state_directory / f"logs/{self.name}.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "idsoperator"], env=environment | pod, stderr=log
            )
        wait_until(lambda: self.is_probe_ok("readyz"), poll_interval_seconds=0.2)

    def is_probe_ok(self, probe: str) -> bool:
        try:
            return self._get(probe).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def read_metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self._get("metrics").data.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def read_peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def _get(self, path: str) -> urllib3.BaseHTTPResponse:
        return urllib3.request("GET", f"http://{self._address}:8080/{path}", retries=False, timeout=10)


class FakeKubelet:
    """Runs no container: marks stage pods Succeeded with a fixed summary, and Detector pods Ready."""

    def __init__(self, control_plane: ControlPlane) -> None:
        self.stage_run_count = 0
        self._control_plane, self._executor = control_plane, ThreadPoolExecutor(4)
        self._handled_uids: set[str] = set()
        control_plane.start_watch("/api/v1/pods", self._handle_event, MANAGED_SELECTOR)

    def _handle_event(self, _: str, pod: JsonObject) -> None:
        metadata, container = pod["metadata"], pod["spec"]["containers"][0]
        if metadata["uid"] in self._handled_uids:
            return
        self._handled_uids.add(metadata["uid"])
        is_service = pod["spec"]["restartPolicy"] == "Always"
        self.stage_run_count += not is_service
        state = (
            {"running": {}}
            if is_service
            else {"terminated": {"exitCode": 0, "message": _build_termination_message(container)}}
        )
        container_status = {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "restartCount": 0,
        }
        status = {
            "phase": "Running" if is_service else "Succeeded",
            "conditions": [{"type": "Ready", "status": str(is_service)}],
            "containerStatuses": [container_status | {"ready": is_service, "state": state}],
        }
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status"
        self._executor.submit(self._control_plane.send_request, "PATCH", path, {"status": status})


def _build_termination_message(container: JsonObject) -> str:
    request = json.loads(
        next(entry["value"] for entry in container["env"] if entry["name"] == STAGE_REQUEST_VARIABLE)
    )
    stage = next(stage for stage in STAGE_SUMMARIES if stage in request)
    return json.dumps(
        {"artifact": f"{stage}s/{compute_digest(request)}/manifest-{'0' * 16}.json"} | STAGE_SUMMARIES[stage]
    )
