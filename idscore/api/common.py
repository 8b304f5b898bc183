"""Base classes and fields that several specs share."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

GROUP = "idscore.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
VERSION_PATTERN = r"^[0-9a-f]{16}$"
"""Matches a model version."""
DEFAULT_DEADLINE_SECONDS = 86_400
NAME_PATTERN = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"


class ApiModel(BaseModel):
    """Base of all API types: immutable, and serialized in camelCase.

    Unknown fields are rejected, so that a misspelt field does not silently take its default.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
    )

    def to_json_dict(self) -> dict[str, Any]:
        """Return the JSON representation, with camelCase keys and without fields that are None."""
        return self.model_dump(mode="json", exclude_none=True)


def build_cel_validation(rule: str, message: str) -> dict[str, Any]:
    """Return a `json_schema_extra` value that repeats a validator as a CEL `rule` for the API server."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


class StageSpec(ApiModel):
    """Base of the specs from which a pipeline stage builds an artifact."""

    RUNTIME_FIELDS: ClassVar[set[str]] = set()
    """Fields that control where or how a stage runs and do not affect its artifact."""

    deadline: int = Field(
        default=DEFAULT_DEADLINE_SECONDS,
        ge=1,
        le=30 * 86_400,
        description="On a cluster, the build timeout in seconds, counted from when a node accepts the pod.",
    )

    def get_identity_fields(self) -> dict[str, Any]:
        """Return the fields that affect the artifact, as JSON values."""
        runtime_fields = self.RUNTIME_FIELDS | {"deadline", "suspend", "deletion_policy"}
        return self.model_dump(mode="json", exclude_none=True, exclude=runtime_fields)


class SuspendMixin(ApiModel):
    """Adds the `suspend` field to a spec."""

    suspend: bool = Field(
        default=False,
        description="On a cluster, start no new work. Running work finishes, and a running service "
        "continues.",
    )


class ObjectReference(ApiModel):
    """A reference to a Kubernetes object by name."""

    name: str = Field(
        pattern=NAME_PATTERN, max_length=253, description="The name of an object in the same namespace."
    )


class StorageSpec(ApiModel):
    """The location of a pipeline's artifacts, and the settings to access it."""

    url: str = Field(
        min_length=1,
        description="The artifact location: s3://bucket/prefix, az://container/prefix, or a local directory.",
    )
    endpoint: str | None = Field(
        default=None,
        pattern=r"^https?://[^/@?#]+(/[a-z0-9]+)?/?$",
        description="The server for `url` and for the pipeline's other URLs of the same scheme: the S3 "
        "server, or the Azure account's blob URL. Unset: Amazon S3, or the account on Azure's "
        "public cloud.",
    )
    region: str | None = Field(
        default=None, description="The S3 region. Unset: the region is requested from the server."
    )
    secret_ref: ObjectReference | None = Field(
        default=None,
        description="A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for az://, with "
        "AZURE_STORAGE_ACCOUNT and either AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. "
        "Local runs read these from the environment.",
    )
    _was_azure: bool | None = None

    @property
    def is_azure(self) -> bool:
        """Whether `endpoint` and `secret_ref` apply to Azure rather than to S3."""
        return self.url.startswith("az://") if self._was_azure is None else self._was_azure

    def copy_with_url(self, url: str) -> StorageSpec:
        """Return a copy with another artifact `url`, for a local run.

        `endpoint` still applies to the scheme of the original URL.
        """
        relocated = self.model_copy(update={"url": url})
        if relocated.is_azure != self.is_azure:
            relocated._was_azure = self.is_azure
        return relocated
