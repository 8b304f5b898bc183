"""The settings of a running Detector: its inputs, sinks and HTTP scoring."""

from typing import Literal

from pydantic import Field

from idscore.api.common import ApiModel, ObjectReference, StorageSpec
from idscore.api.suppression import SuppressionRules

SERVICE_VARIABLE = "IDSCORE_SERVICE"
TOKEN_VARIABLE = "IDSCORE_TOKEN"
AUTHORIZATION_KEY = "authorization"

AlertFormat = Literal["eve"]
"""Each value is the name of a module in `idscore.alerts.formats`."""


def get_authorization_variable(sink_index: int) -> str:
    """Return the environment variable for the Authorization header of the sink at `sink_index`, from 0."""
    return f"IDSCORE_SINK_{sink_index}_AUTHORIZATION"


class InputSpec(ApiModel):
    url: str = Field(
        min_length=1,
        description="A prefix or directory that sensors write files to. "
        "The files directly in it are one stream, and each subdirectory is another.",
    )


class SinkSpec(ApiModel):
    url: str = Field(
        min_length=1,
        description="A prefix or directory for alerts, a webhook's http(s) URL, or - for standard output.",
    )
    format: AlertFormat = Field(
        default="eve", description="The alert format. eve is Suricata's EVE, one alert a line."
    )
    secret_ref: ObjectReference | None = Field(
        default=None,
        description=f"For a webhook: a Secret whose key '{AUTHORIZATION_KEY}' holds that header's value.",
    )


class HttpScoringSettings(ApiModel):
    token_secret_ref: ObjectReference | None = Field(
        default=None,
        description=f"A Secret with {TOKEN_VARIABLE}, the bearer token that callers must send. "
        "Unset: HTTP scoring is off. Local runs read it from the environment.",
    )
    replicas: int = Field(default=1, ge=1, le=64, description="Pods that score over HTTP.")
    max_request_bytes: int = Field(
        default=32 << 20, ge=1024, le=1 << 30, description="The maximum size of a request body."
    )
    max_records: int = Field(
        default=100_000, ge=1, le=10_000_000, description="The maximum number of records in a request."
    )
    max_concurrent_requests: int = Field(
        default=8, ge=1, le=256, description="Further concurrent requests receive status 429."
    )


class ServingSettings(ApiModel):
    inputs: list[InputSpec] = Field(
        default=[], max_length=64, description="The locations that the service reads traffic from."
    )
    sinks: list[SinkSpec] = Field(
        default=[], max_length=16, description="The destinations for alerts. The default is standard output."
    )
    incident_window: int = Field(
        default=300,
        ge=1,
        le=86_400,
        description="Seconds of traffic in which one source's alerts of one family are one incident.",
    )
    flush_after: int | None = Field(
        default=None,
        ge=1,
        le=86_400,
        description="Seconds without a new file after which a stream's open flows and incidents end. "
        "The default is 1.5 times the recent interval between its files, and at least 90.",
    )
    suppress: SuppressionRules = Field(
        default=[],
        max_length=256,
        description="A record that matches every field of a rule creates no incident.",
    )
    show_payloads: bool = Field(
        default=False,
        description="Let alerts and the report show payloads and unknown text, which can hold secrets.",
    )
    case_payload_days: int = Field(
        default=90,
        ge=1,
        le=36_500,
        description="Days after which cases lose their payloads, unless a training has used their verdict.",
    )
    poll_interval: int = Field(default=2, ge=1, le=300, description="Seconds between listings of the inputs.")
    http: HttpScoringSettings = Field(default=HttpScoringSettings(), description="Scoring over HTTP.")


class ServiceConfig(ApiModel):
    """The configuration that the operator passes to a Detector's service, as JSON in SERVICE_VARIABLE."""

    storage: StorageSpec
    serving: ServingSettings
    name: str = Field(
        min_length=1, description="<namespace>/<detector>: its directory below <storage>/state."
    )
