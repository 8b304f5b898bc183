"""Deletion policy, and the request, result and status of garbage collection."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from idscore.api.common import ApiModel

LOCAL_CLAIM = "local"
"""The claim of every run outside a cluster. Garbage collection never removes it."""


class DeletionPolicyMixin(ApiModel):
    """Adds the `deletionPolicy` field to a spec."""

    deletion_policy: Literal["Retain", "Delete"] = Field(
        default="Retain",
        description="On a cluster, whether deleting the resource removes the artifacts that only it uses. "
        "Sources, sinks and a Detector's state are always retained.",
    )


class GarbageCollectionRequest(ApiModel):
    """Selects the artifacts that a garbage collection run may remove."""

    owners: list[Annotated[str, Field(pattern=r"-")]]
    """The uids of the resources whose superseded artifacts may be removed."""
    before: int | None = None
    """Unix time by the operator's clock. Runs planned at or after it are retained. None: no cutoff."""
    keep: list[str] = Field(default=[])
    """Artifacts to retain, as <kind>/<id>."""
    lineages: list[str] = Field(default=[])
    """Manifests of the retained artifacts whose tree and dataset are also retained."""


class GarbageCollectionResult(ApiModel):
    """The number of artifacts and bytes that a garbage collection run removed."""

    artifacts: int = Field(ge=0)
    bytes: int = Field(ge=0)
    shared: int = Field(ge=0)
    """Number of artifacts that were retained because another owner has claimed them."""


class RetentionStatus(ApiModel):
    """The state of garbage collection for one resource."""

    pending_since: datetime | None = Field(
        default=None,
        description="When the resource last superseded an artifact, if no garbage collection has finished "
        "since.",
    )
    message: str | None = Field(
        default=None, description="What the last garbage collection removed, or why it failed."
    )
