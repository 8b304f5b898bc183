"""Settings of the flow meter."""

from pydantic import Field

from idscore.api.common import ApiModel


class FlowSettings(ApiModel):
    """Timeouts and limits for aggregating packets into flows."""

    idle_timeout: int = Field(
        default=120, ge=1, description="Seconds without a packet after which a flow ends."
    )
    active_timeout: int = Field(
        default=1800, ge=1, description="Seconds after which an active flow is split."
    )
    payload_bytes: int = Field(
        default=1024, ge=0, le=8192, description="Payload bytes retained for each direction."
    )
    max_open_flows: int = Field(
        default=262_144,
        ge=16,
        le=16_777_216,
        description="Maximum number of open flows. Above it, the oldest flows end early.",
    )
