"""The operator with many tenants, on a real control plane. docs/operator.md gives the method."""

import argparse
import math
import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.operator_harness import (
    NODES,
    OPERATOR_ACCOUNT,
    REPOSITORY,
    ControlPlane,
    FakeKubelet,
    OperatorReplica,
    measure_wait,
)
from idscore.api.common import API_VERSION
from idsoperator.kinds import DATASET, DETECTOR, STAGE_KINDS, TREE, JsonObject
from idsoperator.objects.metadata import TENANT_LABEL

TENANT_COUNT = 100
RESOURCES_PER_TENANT = 3 + len(NODES)
MAX_MEGABYTES = 250
MAX_P95_SECONDS = 1
SPECS = {
    DATASET: {
        "engine": "local",
        "storage": {"url": "s3://acme/ids", "secretRef": {"name": "store"}},
        "sources": [{"url": "s3://acme/captures/", "label": "benign"}],
    },
    TREE: {"engine": "local", "datasetRef": {"name": "web"}},
    DETECTOR: {"treeRef": {"name": "web"}, "inputs": [{"url": "s3://acme/sensors/"}]},
}


class TenantFleet:
    """Creates one pipeline per tenant namespace, and tracks the status of its resources."""

    def __init__(self, control_plane: ControlPlane, tenant_count: int) -> None:
        self.names = [f"tenant-{index}" for index in range(tenant_count)]
        self._control_plane, self._change_count = control_plane, 0
        self._ready: dict[str, bool] = {}
        self._report_times: dict[tuple[str, int], float] = {}
        for kind in STAGE_KINDS:
            control_plane.start_watch(f"/apis/{API_VERSION}/{kind.plural}", self._handle_event)

    def apply(self) -> None:
        for name in self.names:
            self._control_plane.send_request(
                "POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": {TENANT_LABEL: "true"}}}
            )
            for kind, spec in SPECS.items():
                path = f"/apis/{API_VERSION}/namespaces/{name}/{kind.plural}"
                self._control_plane.send_request("POST", path, kind.build_object({"name": "web"}, spec=spec))

    def is_all_ready(self) -> bool:
        return sum(self._ready.copy().values()) == RESOURCES_PER_TENANT * len(self.names)

    def measure_change_latency(self) -> float:
        """Patch a Detector, and return the seconds until its status reports the new generation."""
        self._change_count += 1
        name, start_time = self.names[self._change_count % len(self.names)], time.monotonic()
        patch = {"spec": {"resources": {"memory": f"{1024 + self._change_count}Mi"}}}
        path = f"/apis/{API_VERSION}/namespaces/{name}/detectors/web"
        metadata = self._control_plane.send_request("PATCH", path, patch)["metadata"]
        key = metadata["uid"], metadata["generation"]
        measure_wait(lambda: key in self._report_times)
        return self._report_times[key] - start_time

    def _handle_event(self, _: str, body: JsonObject) -> None:
        uid, status = body["metadata"]["uid"], body.get("status", {})
        generation = status.get("observedGeneration", -1)
        self._report_times.setdefault((uid, generation), time.monotonic())
        true_conditions = {
            condition["type"] for condition in status.get("conditions", []) if condition["status"] == "True"
        }
        self._ready[uid] = "Ready" in true_conditions and generation == body["metadata"]["generation"]


def print_result(name: str, value: str, is_met: bool = True) -> bool:
    """Print one measurement, and return `is_met`."""
    print(f"{name:34} {value}{'' if is_met else '   MISSED'}   (load {os.getloadavg()[0]:.1f})", flush=True)
    return is_met


def wait_until_idle(control_plane: ControlPlane, tenants: TenantFleet) -> None:
    """Wait for readiness, and for quota creation and Job deletion, which can finish later."""
    measure_wait(tenants.is_all_ready, 600)
    measure_wait(
        lambda: (
            len(control_plane.send_request("GET", "/api/v1/resourcequotas")["items"]) == len(tenants.names)
        ),
        poll_interval_seconds=1,
    )
    measure_wait(
        lambda: not control_plane.send_request("GET", "/apis/batch/v1/jobs?limit=1")["items"],
        poll_interval_seconds=1,
    )
    time.sleep(2)


def measure_operator(tenant_count: int, idle_seconds: int) -> bool:
    """Print all measurements, and return True if every target is met."""
    control_plane = ControlPlane()
    environment = control_plane.install()
    first, second = (OperatorReplica(control_plane, environment, index) for index in (1, 2))
    kubelet, tenants, total = (
        FakeKubelet(control_plane),
        TenantFleet(control_plane, tenant_count),
        tenant_count * RESOURCES_PER_TENANT,
    )

    start_time = time.monotonic()
    tenants.apply()
    measure_wait(tenants.is_all_ready, 1800, poll_interval_seconds=0.2)
    print_result(
        f"{total:,} resources Ready", f"{time.monotonic() - start_time:.0f} s, in {tenant_count} namespaces"
    )
    wait_until_idle(control_plane, tenants)
    reconcile_count, cpu_seconds = (
        first.read_metric("idscore_operator_passes_total"),
        first.read_metric("process_cpu_seconds_total"),
    )
    read_count, write_count = control_plane.count_requests_since(0)
    print_result(
        "  which took",
        f"{reconcile_count:,.0f} passes, {read_count:,} reads, {write_count:,} writes, "
        f"{cpu_seconds:.0f} CPU s",
    )

    latencies = []
    for _ in range(max(tenant_count, 20)):
        latencies.append(tenants.measure_change_latency())
        time.sleep(0.3)
    p95 = sorted(latencies)[math.ceil(0.95 * len(latencies)) - 1]
    summary = f"p95 {p95:.2f} s, median {median(latencies):.2f} s, of {len(latencies)}"
    outcomes = [print_result("reaction to one change", summary, p95 < MAX_P95_SECONDS)]

    wait_until_idle(control_plane, tenants)
    offset = control_plane.get_audit_offset()
    time.sleep(idle_seconds)
    read_count, write_count = control_plane.count_requests_since(offset)
    outcomes += [
        print_result(
            f"idle for {idle_seconds} s", f"{write_count} writes, {read_count:,} reads", write_count == 0
        )
    ]
    peak_megabytes = first.read_peak_megabytes()
    summary = f"{peak_megabytes:.0f} MB, and the standby {second.read_peak_megabytes():.0f} MB"
    outcomes += [print_result("peak memory", summary, peak_megabytes < MAX_MEGABYTES)]

    offset = control_plane.get_audit_offset()
    first.process.terminate()
    print_result(
        "leader stopped",
        f"{measure_wait(lambda: second.read_metric('idscore_operator_leader')):.1f} s to the next",
    )
    seconds = measure_wait(
        lambda: second.read_metric("idscore_operator_resources", state="Ready") == total,
        poll_interval_seconds=0.5,
    )
    read_count, write_count = control_plane.count_requests_since(offset)
    outcomes += [
        print_result(
            "  its look at every tenant",
            f"{seconds:.1f} s, {write_count} writes, {read_count:,} reads",
            write_count == 0,
        )
    ]

    third = OperatorReplica(control_plane, environment, 3)
    second.process.kill()
    print_result("leader killed", f"{tenants.measure_change_latency():.1f} s until a change is reported")
    for seconds_down in (0, 20):
        wait_until_idle(control_plane, tenants)
        control_plane.restart(seconds_down)
        summary = f"{tenants.measure_change_latency():.1f} s from its return until a change is reported"
        outcomes += [
            print_result(f"API server down for {seconds_down} s more", summary, third.is_probe_ok("healthz"))
        ]
    outcomes += [print_result("stages run", f"{kubelet.stage_run_count:,}", kubelet.stage_run_count == total)]
    return all(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="1 is 1,000 resources in 100 namespaces")
    parser.add_argument("--idle", type=int, default=330, help="seconds; the default spans a resync")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        sys.exit(not measure_operator(max(1, round(TENANT_COUNT * options.size)), options.idle))
    cluster = str(REPOSITORY / "tests/cluster/testbed/cluster")
    os.environ.update(CLUSTER="operator-scale", NO_NODE="1", AUDIT_USER=OPERATOR_ACCOUNT)
    try:
        subprocess.run([cluster, "up"], check=True, stdout=subprocess.DEVNULL)
        inner_command = [sys.executable, "-m", "benchmarks.operator_scale", "--inside", *sys.argv[1:]]
        sys.exit(subprocess.run([cluster, "run", *inner_command]).returncode)
    finally:
        subprocess.run([cluster, "down"], check=True)  # This also terminates the replicas.


if __name__ == "__main__":
    main()
