"""Names, labels and owner references."""

import hashlib
import json
import re
from typing import Any

from idscore.api.common import GROUP
from idsoperator.kinds import JsonObject

MANAGED_BY = {"app.kubernetes.io/managed-by": "idscore"}
MANAGED_SELECTOR = "app.kubernetes.io/managed-by=idscore"
TENANT_LABEL = f"{GROUP}/tenant"
OWNER_LABEL = f"{GROUP}/owner-uid"
RUN_LABEL = f"{GROUP}/run"
SERVICE_LABEL = f"{GROUP}/service"
VERSION_ANNOTATION = f"{GROUP}/model-version"
RESCAN_ANNOTATION = f"{GROUP}/rescan"
RETRY_ANNOTATION = f"{GROUP}/retry"
ATTEMPT_ANNOTATION = f"{GROUP}/attempt"
DESIRED_HASH_ANNOTATION = f"{GROUP}/wanted-hash"


def compute_digest(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def build_child_name(name: str, suffix: str, max_length: int = 63) -> str:
    """Return `<name>-<suffix>` as a DNS-1035 label, the strictest Kubernetes name format.

    If `name` must be sanitized or truncated to fit `max_length`, a hash of it keeps the result unique.
    """
    max_prefix_length = max_length - len(suffix) - 1
    if len(name) > max_prefix_length or not re.fullmatch(r"[a-z][-a-z0-9]*", name):
        sanitized_name = re.sub(r"^(?=[0-9])", "n", name.replace(".", "-"))
        name = f"{sanitized_name[: max_prefix_length - 9]}-{compute_digest(name)[:8]}"
    return f"{name}-{suffix}"


def build_tenant_metadata(namespace: str, name: str) -> JsonObject:
    """Return the metadata of a per-namespace object, which has no owner."""
    return {"name": name, "namespace": namespace, "labels": MANAGED_BY}


def build_child_labels(owner: JsonObject) -> dict[str, str]:
    """Return the labels that mark an object as managed by the operator and owned by `owner`."""
    # The owner's labels are not copied: Argo CD would prune a child that has its tracking label.
    return {**MANAGED_BY, OWNER_LABEL: owner["metadata"]["uid"]}


def build_child_metadata(owner: JsonObject, name: str) -> JsonObject:
    """Return the metadata of an object called `name`, with a controller reference to `owner`."""
    reference = {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
    }
    return {
        "name": name,
        "namespace": owner["metadata"]["namespace"],
        "labels": build_child_labels(owner),
        "ownerReferences": [reference],
    }


def get_label(body: JsonObject, key: str) -> str | None:
    """Return the value of the label `key`, or None."""
    return body["metadata"].get("labels", {}).get(key)


def get_annotation(body: JsonObject, key: str) -> str | None:
    """Return the value of the annotation `key`, or None."""
    return body["metadata"].get("annotations", {}).get(key)


def get_artifact_owner_uid(body: JsonObject) -> str:
    """Return the uid under which the resource `body` claims its artifacts.

    A tree's models use the tree's uid, because they are created and deleted with its nodes.
    """
    owner_uid = get_label(body, OWNER_LABEL) or ""
    # Users can edit the label, and a value that is not a uid would fail every GC Job of the namespace.
    return owner_uid if "-" in owner_uid else body["metadata"]["uid"]


def is_deleted(body: JsonObject) -> bool:
    """Return True if the deletion of `body` has been requested."""
    return "deletionTimestamp" in body["metadata"]
