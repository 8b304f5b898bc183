"""An in-memory fake of the API server with a manual clock. tests/cluster uses a real API server."""

import copy
import itertools
import json
from datetime import UTC, datetime, timedelta

from idscore.api.common import API_VERSION
from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idsoperator.api_client import ApiError
from idsoperator.config import ImageConfig, OperatorConfig
from idsoperator.kinds import STAGE_KINDS, get_kind
from idsoperator.objects.metadata import TENANT_LABEL, compute_digest
from idsoperator.reconcile import reconcile_namespace

CONFIG = OperatorConfig(
    images=ImageConfig(spark="spark:1", trainer="trainer:1", service="service:1"),
    image_pull_policy="IfNotPresent",
    image_pull_secrets=[],
    spark_driver_role="driver",
)
STORAGE = {"url": "s3://acme/ids", "secretRef": {"name": "store"}}
SPECS = {
    "IDSDataset": {"storage": STORAGE, "sources": [{"url": "s3://acme/captures/", "label": "benign"}]},
    "ClusterTree": {"datasetRef": {"name": "web"}},
    "Detector": {"treeRef": {"name": "web"}, "inputs": [{"url": "s3://acme/sensors/"}]},
}
ALL_STAGES = ["dataset", "tree", "model", "model", "model", "detector"]
RETRYABLE_FAILURE = {"error": "s3://acme: no response", "retryable": True}
PERMANENT_FAILURE = {"error": "s3://acme/captures/a.pcap: truncated at byte 90", "retryable": False}
SUMMARY_FIELDS = {
    "dataset": {"records": 9, "rows": 8, "attacks": 3, "dropped": 0, "features": 5, "ngrams": 7},
    "tree": {"nodes": 4, "depth": 2, "modelNodes": ["root", "1", "1-0"]},
    "model": {"rows": 8, "model": "network", "device": "cpu", "validationLoss": 0.25},
    "detector": {"threshold": 0.5, "recall": 0.9, "falsePositiveRate": 0.001},
}


def get_pod_template(workload):
    """Return the pod template of a Job or Deployment, or the driver's of a SparkApplication."""
    return workload["spec"].get("driver", workload["spec"])["template"]


def get_environment(template):
    """Return the first container's variables by name. A Secret reference has the value None."""
    return {entry["name"]: entry.get("value") for entry in template["spec"]["containers"][0]["env"]}


def get_stage_request(workload):
    """Return the StageRequest of `workload` as parsed JSON."""
    return json.loads(get_environment(get_pod_template(workload))["IDSCORE_WORK"])


def get_stage(workload):
    """Return the stage that `workload` runs: "dataset", "tree", "model" or "detector"."""
    return next(stage for stage in SUMMARY_FIELDS if stage in get_stage_request(workload))


class FakeCluster:
    """Implements the KubernetesClient methods for the namespace "acme", and simulates other cluster actors.

    `writes` records each (verb, body) that the operator writes, and `events` each Event.
    """

    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.config = CONFIG
        self.namespace = {"metadata": {"name": "acme", "labels": {TENANT_LABEL: "true"}}}
        self.objects = {}
        self.writes = []
        self.events = []
        self.unserved_kinds = set()
        self.over_quota_kinds = set()
        self._uids = itertools.count()
        self._versions = {}

    # The KubernetesClient interface.

    def get(self, kind, namespace, name):
        return self.namespace

    def list(self, kind, namespace, selector=""):
        if kind.name in self.unserved_kinds:
            raise ApiError(404, "not found")
        bodies = [
            body for body in self.get_objects(kind.name) if not selector or "labels" in body["metadata"]
        ]
        return copy.deepcopy(bodies)

    def create(self, body):
        if body["kind"] == "Event":
            self.events.append(body)
        elif body["kind"] in self.over_quota_kinds:
            raise ApiError(403, "exceeded quota")
        elif _get_object_key(body) in self.objects:
            raise ApiError(409, "already exists")
        else:
            self.writes.append(("create", copy.deepcopy(body)))
            self.add_object(body)

    def replace(self, body):
        self.writes.append(("replace", body))
        stored = self.objects[_get_object_key(body)]
        generation = stored["metadata"]["generation"] + (stored.get("spec") != body.get("spec"))
        stored |= copy.deepcopy(body)
        stored["metadata"]["generation"] = generation

    def replace_status(self, body, status):
        if _get_object_key(body) not in self.objects:
            raise ApiError(404, "not found")
        self.writes.append(("status", body))
        self.objects[_get_object_key(body)]["status"] = status

    def patch(self, body):
        self.writes.append(("patch", body))
        metadata = self.objects[_get_object_key(body)]["metadata"]
        metadata["finalizers"] = body["metadata"]["finalizers"]
        if "deletionTimestamp" in metadata and not metadata["finalizers"]:
            self.remove_object(body)

    def delete(self, body):
        self.writes.append(("delete", body))
        self.remove_object(body)

    # Actions of users, the kubelet and other controllers.

    def add_object(self, body):
        """Store a copy of `body` with server-generated metadata, and return the copy."""
        body = self.objects[_get_object_key(body)] = copy.deepcopy(body)
        server_metadata = {
            "uid": f"uid-{next(self._uids)}",
            "generation": 1,
            "creationTimestamp": self.now.isoformat(),
        }
        body["metadata"] |= server_metadata
        return body

    def remove_object(self, body):
        """Remove `body` and, recursively, the objects that it owns."""
        uid = self.objects.pop(_get_object_key(body))["metadata"]["uid"]
        for child in list(self.objects.values()):
            if uid in [owner["uid"] for owner in child["metadata"].get("ownerReferences", [])]:
                self.remove_object(child)

    def apply_resource(self, kind, name="web", **fields):
        """Create or update a resource with the spec `SPECS[kind] | fields`, then reconcile."""
        metadata, spec = {"name": name, "namespace": "acme"}, SPECS.get(kind, {}) | fields
        if stored := self.objects.get((kind, name)):
            stored["spec"] = spec
            stored["metadata"]["generation"] += 1
        else:
            self.add_object({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
        self.reconcile_until_stable()

    def annotate_resource(self, kind, key, value, name="web"):
        """Set the annotation `key` to `value`, then reconcile."""
        self.objects[kind, name]["metadata"].setdefault("annotations", {})[key] = value
        self.reconcile_until_stable()

    def start_pod(self, workload, container_state, **status):
        """Add and return a pod of `workload`, with `container_state` and the pod status fields `status`."""
        template = copy.deepcopy(get_pod_template(workload))
        container = template["spec"]["containers"][0]
        container.setdefault("image", workload["spec"].get("image"))
        container.setdefault("resources", {"limits": {"memory": "4096Mi"}})
        owner_references = [{"uid": workload["metadata"]["uid"]}]
        metadata = template["metadata"] | {
            "name": f"{workload['metadata']['name']}-pod",
            "ownerReferences": owner_references,
        }
        is_running = "running" in container_state
        terminal_phase = "terminated" in container_state and (
            "Failed" if container_state["terminated"]["exitCode"] else "Succeeded"
        )
        status["phase"] = terminal_phase or ("Running" if is_running else "Pending")
        status["containerStatuses"] = [
            {"name": container["name"], "state": container_state, "ready": is_running}
        ]
        spec = template["spec"] | ({"nodeName": "node"} if container_state else {})
        return self.add_object(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}
        )

    def terminate_workload(self, workload, message, code=0, reason="Error", pod=None):
        """Finish `workload` with the termination message `message` and exit status `code`, then reconcile."""
        termination_message = message if isinstance(message, str) else json.dumps(message)
        self.start_pod(
            workload,
            {"terminated": {"exitCode": code, "reason": reason, "message": termination_message}},
            **(pod or {}),
        )
        terminal_condition = {"type": "Failed" if code else "Complete", "status": "True"}
        workload["status"] = {
            "conditions": [terminal_condition | {"lastTransitionTime": self.now.isoformat()}],
            "applicationState": {"state": "FAILED" if code else "COMPLETED"},
            "terminationTime": self.now.isoformat(),
        }
        self.reconcile_until_stable()

    def complete_workload(self, workload, **summary_fields):
        """Finish `workload` successfully. `summary_fields` override the defaults in SUMMARY_FIELDS."""
        stage, request = get_stage(workload), get_stage_request(workload)
        if stage == "dataset":
            request = DatasetSpec.model_validate(request["dataset"]).get_identity_fields()
        artifact = f"{stage}s/{compute_digest(request | {'claim': None})}/manifest-{'0' * 16}.json"
        if stage == "detector":
            summary_fields = (
                self._build_detector_summary(request, summary_fields.pop("passed", True)) | summary_fields
            )
        self.terminate_workload(workload, {"artifact": artifact} | SUMMARY_FIELDS[stage] | summary_fields)

    def _build_detector_summary(self, request, passed):
        # As in a real bundle, the version depends on neither the gate settings nor the serving model.
        version = compute_digest(
            [DetectorSpec.model_validate(request["detector"]).get_identity_fields(), request["parents"]]
        )
        artifact = f"detectors/{compute_digest([version])}/manifest-{'0' * 16}.json"
        self._versions[artifact] = version
        summary = {"artifact": artifact, "version": version}
        if "serving" in request:
            baseline_version = self._versions[request["serving"]]
            summary["gate"] = {
                "passed": passed,
                "against": baseline_version,
                "reason": "Recall 40% against 90%.",
            }
        return summary

    def complete_rollouts(self):
        """Make every Deployment available with a ready pod, then reconcile."""
        for deployment in self.get_objects("Deployment"):
            self.start_pod(deployment, {"running": {}})
            replica_counts = dict.fromkeys(
                ["replicas", "updatedReplicas", "availableReplicas"], deployment["spec"]["replicas"]
            )
            deployment["status"] = replica_counts | {
                "observedGeneration": deployment["metadata"]["generation"]
            }
        self.reconcile_until_stable()

    def run_pipeline(self, stop_stage=None):
        """Complete all workloads except those of `stop_stage`, then all rollouts. Return the stages run."""
        stages = []
        while workloads := [body for body in self.get_workloads() if get_stage(body) != stop_stage]:
            stages.append(get_stage(workloads[0]))
            self.complete_workload(workloads[0])
        self.complete_rollouts()
        return stages

    def reconcile_until_stable(self, seconds=0):
        """Advance the clock by `seconds`, then reconcile until a reconcile performs no write."""
        self.now += timedelta(seconds=seconds)
        for _ in range(6):
            write_count = len(self.writes)
            reconcile_namespace(self, self.config, "acme", lambda: self.now)
            if len(self.writes) == write_count:
                return
        raise AssertionError(f"still writing after 6 reconciles: {self.writes[write_count:]}")

    # Queries for assertions.

    def get_objects(self, kind):
        return [body for body in self.objects.values() if body["kind"] == kind]

    def get_workloads(self):
        """Return the SparkApplications and the Jobs other than garbage collection (GC) Jobs."""
        return self.get_objects("SparkApplication") + [
            job for job in self.get_objects("Job") if job not in self.get_gc_jobs()
        ]

    def get_gc_jobs(self):
        return [job for job in self.get_objects("Job") if "-sweep-" in job["metadata"]["name"]]

    def get_status(self, kind, name="web"):
        return self.objects[kind, name]["status"]

    def get_condition(self, kind, name="web"):
        """Return the (type, reason, message) of the only true condition."""
        (condition,) = [
            entry for entry in self.get_status(kind, name)["conditions"] if entry["status"] == "True"
        ]
        assert condition["observedGeneration"] == self.objects[kind, name]["metadata"]["generation"]
        return condition["type"], condition["reason"], condition["message"]

    def is_all_ready(self):
        """Return True if every custom resource is Ready."""
        resources = [_get_object_key(body) for kind in STAGE_KINDS for body in self.get_objects(kind.name)]
        return all(self.get_condition(*resource)[0] == "Ready" for resource in resources)


def _get_object_key(body):
    return get_kind(body).name, body["metadata"]["name"]
