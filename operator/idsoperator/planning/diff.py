"""Computes the API writes that make an observed object match the desired one."""

from dataclasses import dataclass
from typing import Any, Literal

from idsoperator.kinds import MODEL, NETWORK_POLICY, SERVICE, JsonObject, get_kind
from idsoperator.objects.metadata import (
    DESIRED_HASH_ANNOTATION,
    OWNER_LABEL,
    compute_digest,
    get_label,
    is_deleted,
)
from idsoperator.planning.namespace_snapshot import NamespaceSnapshot


@dataclass(frozen=True)
class ObjectChange:
    """One API write. `verb` names the KubernetesClient method that is called with `body`."""

    verb: Literal["create", "replace", "delete", "patch"]
    body: JsonObject


def matches_desired(desired: JsonObject, observed: JsonObject) -> bool:
    """Return True if `observed` needs no update.

    The hash annotation detects a field removed from `desired`, and the field comparison detects an edit.
    """
    has_desired_fields = _contains_fields(observed, _add_hash_annotation(desired))
    return has_desired_fields and _get_undefaulted_fields(observed) == _get_undefaulted_fields(desired)


def diff_object(snapshot: NamespaceSnapshot, desired: JsonObject) -> list[ObjectChange]:
    """Return the create or replace that `desired` requires, or an empty list."""
    observed = snapshot.get_object(get_kind(desired), desired["metadata"]["name"])
    annotated_object = _add_hash_annotation(desired)
    # An object with another owner is never adopted: the create fails, and the status reports that.
    if observed is None or get_label(observed, OWNER_LABEL) != get_label(desired, OWNER_LABEL):
        return [ObjectChange("create", annotated_object)]
    if is_deleted(observed) or matches_desired(desired, observed):
        return []
    metadata = observed["metadata"] | annotated_object["metadata"]
    for key in ("labels", "annotations"):
        metadata[key] = observed["metadata"].get(key, {}) | annotated_object["metadata"][key]
    return [ObjectChange("replace", {**annotated_object, "metadata": metadata})]


def _add_hash_annotation(desired: JsonObject) -> JsonObject:
    annotations = {DESIRED_HASH_ANNOTATION: compute_digest(desired)}
    return {**desired, "metadata": {**desired["metadata"], "annotations": annotations}}


def _get_undefaulted_fields(body: JsonObject) -> Any:
    """Return the part of `body` that gets no server defaults, where any added field is an external edit."""
    kind = get_kind(body)
    if kind is MODEL:
        return body["spec"]
    if kind is SERVICE:
        return body["spec"].get("selector")
    return sorted(body["spec"]) if kind is NETWORK_POLICY else None


def _contains_fields(observed: Any, desired: Any) -> bool:
    """Return True if the values are equal, ignoring dict keys that only `observed` has (server defaults)."""
    if isinstance(desired, dict):
        return isinstance(observed, dict) and all(
            _contains_fields(observed.get(key), desired[key]) for key in desired
        )
    if isinstance(desired, list):
        return (
            isinstance(observed, list)
            and len(observed) == len(desired)
            and all(map(_contains_fields, observed, desired, strict=True))
        )
    return observed == desired
