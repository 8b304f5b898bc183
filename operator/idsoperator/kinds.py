"""The Kubernetes kinds that the operator reads and writes."""

from dataclasses import dataclass
from typing import Any

from idscore.api.common import API_VERSION, StageSpec
from idscore.api.dataset import DatasetSpec
from idscore.api.detector import DetectorSpec
from idscore.api.model import ModelSpec
from idscore.api.stage_request import DatasetSummary, DetectorSummary, ModelSummary, StageSummary, TreeSummary
from idscore.api.status import DatasetStatus, DetectorStatus, ModelStatus, StageStatus, TreeStatus
from idscore.api.tree import TreeSpec

JsonObject = dict[str, Any]
"""A Kubernetes object, or a part of one, as parsed JSON."""


@dataclass(frozen=True)
class ObjectKind:
    """A Kubernetes kind, with the API version and plural name that form its URL path."""

    api_version: str
    name: str
    plural: str

    def build_object(self, metadata: JsonObject, **fields: Any) -> JsonObject:
        """Return an object of this kind with `metadata` and the top-level `fields`."""
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


@dataclass(frozen=True)
class StageKind(ObjectKind):
    """The custom resource kind of a pipeline stage, with its pydantic models."""

    stage: str
    """The stage's field name in a StageRequest. Its artifacts are stored under the prefix `<stage>s/`."""
    spec_class: type[StageSpec]
    status_class: type[StageStatus]
    summary_class: type[StageSummary]


DATASET = StageKind(
    API_VERSION, "IDSDataset", "idsdatasets", "dataset", DatasetSpec, DatasetStatus, DatasetSummary
)
TREE = StageKind(API_VERSION, "ClusterTree", "clustertrees", "tree", TreeSpec, TreeStatus, TreeSummary)
MODEL = StageKind(API_VERSION, "ClusterModel", "clustermodels", "model", ModelSpec, ModelStatus, ModelSummary)
DETECTOR = StageKind(
    API_VERSION, "Detector", "detectors", "detector", DetectorSpec, DetectorStatus, DetectorSummary
)
STAGE_KINDS = (DATASET, TREE, MODEL, DETECTOR)

NAMESPACE = ObjectKind("v1", "Namespace", "namespaces")
EVENT = ObjectKind("v1", "Event", "events")
LEASE = ObjectKind("coordination.k8s.io/v1", "Lease", "leases")
POD = ObjectKind("v1", "Pod", "pods")
SERVICE = ObjectKind("v1", "Service", "services")
SERVICE_ACCOUNT = ObjectKind("v1", "ServiceAccount", "serviceaccounts")
ROLE_BINDING = ObjectKind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
NETWORK_POLICY = ObjectKind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
RESOURCE_QUOTA = ObjectKind("v1", "ResourceQuota", "resourcequotas")
JOB = ObjectKind("batch/v1", "Job", "jobs")
DEPLOYMENT = ObjectKind("apps/v1", "Deployment", "deployments")
SPARK_APPLICATION = ObjectKind("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications")

# Pods are listed last, so that a pod's state is at least as recent as its owner's.
MANAGED_KINDS = (
    SERVICE_ACCOUNT,
    ROLE_BINDING,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    SERVICE,
    DEPLOYMENT,
    JOB,
    SPARK_APPLICATION,
    POD,
)

_KINDS_BY_NAME = {kind.name: kind for kind in (*STAGE_KINDS, *MANAGED_KINDS, LEASE, EVENT)}


def get_kind(body: JsonObject) -> ObjectKind:
    """Return the ObjectKind of the object `body`."""
    return _KINDS_BY_NAME[body["kind"]]
