"""The HTTP response models. Their names, docstrings and descriptions appear in the OpenAPI document."""

from pydantic import BaseModel, ConfigDict, Field, create_model


class ScoredRecord(BaseModel):
    """One record's score. Addresses, ports, protocol and Community ID are present if the input has them."""

    model_config = ConfigDict(extra="forbid")

    src_ip: str | None = Field(default=None, description="The address that opened the connection.")
    src_port: int | None = None
    dst_ip: str | None = None
    dst_port: int | None = None
    protocol: int | None = Field(default=None, description="The IANA number.")
    community_id: str | None = None
    score: float = Field(description="Higher values indicate higher risk.")
    alert: bool = Field(description="Whether the score is above the threshold. Suppression does not apply.")
    family: str = Field(description="The most probable class, regardless of the threshold.")
    cluster: str = Field(description="The record's leaf in the cluster tree.")


class Scores(BaseModel):
    """The response to a successful scoring request."""

    model_config = ConfigDict(extra="forbid")

    model: str = Field(description="The version of the model that scored the records.")
    threshold: float
    records: list[ScoredRecord] = Field(description="Rows in input order; flows in order of completion.")
    skipped: dict[str, int] = Field(description="Packets and lines that are in no record, by reason.")
    warnings: list[str]


# The schema name is part of the public API.
ErrorResponse = create_model("Refusal", detail=(str, Field(description="The cause of the error.")))


ERROR_DESCRIPTIONS = {
    401: "The bearer token is missing or wrong.",
    403: "No token is configured, so scoring is off.",
    408: "The upload of the body timed out.",
    413: "Too many bytes or records.",
    422: "The body cannot be scored.",
    429: "Too many concurrent requests. Retry-After gives the delay in seconds.",
}
