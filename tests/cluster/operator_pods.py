"""Helpers for the pods of the operator's Deployment."""

from tests.cluster.kubectl import run_client, wait_for_cluster

DEPLOYMENT = "deployment/idscore-operator"


def list_active_pods(operator):
    return [pod for pod in operator.get("pods") if "deletionTimestamp" not in pod["metadata"]]


def wait_for_rollout(operator):
    operator.run_kubectl("rollout", "status", DEPLOYMENT, "--timeout=180s")


def assert_no_operator_errors(operator):
    for pod in list_active_pods(operator):
        log = operator.run_kubectl("logs", pod["metadata"]["name"])
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0, log
        assert "the pass failed" not in log and "cannot report" not in log, log


def kill_leader(operator):
    """Send SIGKILL to the leader, so that it cannot release the Lease, and delete its pod."""

    def get_leader_name():
        holder = operator.get("lease/idscore-operator")["spec"].get("holderIdentity")
        return holder in [pod["metadata"]["name"] for pod in list_active_pods(operator)] and holder

    name = wait_for_cluster(get_leader_name)
    kill = "kill -KILL $(cat /proc/1/task/1/children)"
    run_client("kubectl", "-n", operator.name, "exec", name, "--", "sh", "-c", kill, check=False)
    wait_for_cluster(lambda: "'exitCode': 137" in str(operator.get(f"pod/{name}")["status"]))
    # Deleting the pod avoids the CrashLoopBackOff of repeated container restarts.
    operator.run_kubectl("delete", "pod", name, "--wait=false")
