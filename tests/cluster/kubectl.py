"""Access to the test cluster through kubectl and helm."""

import json
import os
import subprocess
from pathlib import Path

from tests.argocd import evaluate_health
from tests.polling import wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
NODE_ADDRESS = "10.244.0.1"
EXPECTED_HEALTH = {
    **dict.fromkeys(("Ready", "Pinned"), "Healthy"),
    **dict.fromkeys(("Failed", "OutOfMemory", "DeadlineExceeded", "HeldBack"), "Degraded"),
    "Suspended": "Suspended",
}
"""Argo CD health by condition reason. Other reasons are transient: Progressing for five minutes."""


def get_state_directory():
    """Return the testbed's state directory. Fail outside the testbed's Linux namespaces."""
    is_in_testbed = "TESTBED" in os.environ and os.uname().nodename == "node1"
    assert is_in_testbed, "these tests run inside their own cluster's namespaces: use make test-cluster"
    return Path(os.environ["STATE"])


def run_client(program, *arguments, stdin=None, check=True):
    """Run `program` (kubectl or helm) with the administrator's kubeconfig."""
    command = [program, "--kubeconfig", get_state_directory() / "admin.kubeconfig", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0 or not check, f"{program} {arguments}: {result.stdout}{result.stderr}"
    return result


def run_kubectl(*arguments, stdin=None):
    return run_client("kubectl", *arguments, stdin=stdin).stdout


def wait_for_cluster(predicate, timeout_seconds=120):
    """Return the first truthy result of `predicate`, polled once per second to limit kubectl calls."""
    return wait_until(predicate, timeout_seconds, poll_interval_seconds=1)


def get_condition(body, name):
    return next((entry for entry in body["status"].get("conditions", []) if entry["type"] == name), {})


class NamespaceClient:
    """Runs kubectl commands in one namespace."""

    def __init__(self, name):
        self.name = name

    def run_kubectl(self, *arguments, stdin=None):
        return run_kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def get(self, *arguments):
        response = json.loads(self.run_kubectl("get", *arguments, "--output=json"))
        return response.get("items", response)

    def apply(self, kind, name, **spec):
        body = {"apiVersion": "idscore.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.run_kubectl("apply", "--filename=-", stdin=json.dumps(body))
        return f"{kind}/{name}"

    def patch(self, resource, **spec):
        self.run_kubectl("patch", resource, "--type=merge", "--patch", json.dumps({"spec": spec}))

    def create_secret(self, name, values):
        literals = [f"--from-literal={key}={value}" for key, value in values.items()]
        self.run_kubectl("create", "secret", "generic", name, *literals)

    def get_table(self, kind):
        """Return the output of `kubectl get` as one dictionary per row."""
        header, *rows = self.run_kubectl("get", kind).splitlines()
        starts = [f" {header}".index(f" {name}") for name in header.split()]
        spans = dict(zip(header.split(), zip(starts, [*starts[1:], None], strict=True), strict=True))
        return [{name: row[start:end].strip() for name, (start, end) in spans.items()} for row in rows]

    def wait_for_reason(self, resource, reason, timeout_seconds=180):
        """Wait until the Ready condition has `reason`, and return its message.

        Fail immediately if the resource is Stalled for another reason. Each poll also checks the result
        of the Argo CD health script.
        """

        def poll_message():
            body = self.get(resource)
            ready = get_condition(body, "Ready")
            if ready.get("observedGeneration") != body["metadata"]["generation"]:
                assert evaluate_health(body)[0] in ("Progressing", "Suspended")
                return None
            assert ready["reason"] == reason or get_condition(body, "Stalled")["status"] == "False", ready
            if ready["reason"] != reason:
                return None
            assert evaluate_health(body)[0] == EXPECTED_HEALTH.get(reason, "Progressing"), ready
            return ready["message"]

        try:
            return wait_for_cluster(poll_message, timeout_seconds)
        except AssertionError as error:
            error.add_note(self.describe())
            raise

    def describe(self):
        parts = [self.run_kubectl("get", "idscore,pods", "--output=wide")]
        for pod in self.run_kubectl("get", "pods", "--output=name").split():
            parts += [
                pod,
                run_client("kubectl", "-n", self.name, "logs", "--tail=60", pod, check=False).stdout,
            ]
        return "\n".join(parts)
