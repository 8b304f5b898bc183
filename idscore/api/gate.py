"""Settings of the promotion gate."""

from pydantic import Field

from idscore.api.common import ApiModel


class GateSettings(ApiModel):
    """The criteria that a new model must meet to replace the serving model."""

    enabled: bool = Field(default=True, description="If false, every new model is served immediately.")
    recall_loss: float = Field(
        default=0.02,
        ge=0,
        le=1,
        description="Maximum fraction of the attacks detected by the serving model that the new model may "
        "miss, beyond sampling error.",
    )
    family_recall_loss: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="The same limit for any single attack family or type of synthetic attack.",
    )
    extra_false_positives: float = Field(
        default=1,
        ge=0,
        le=1000,
        description="Maximum increase in false positives, beyond sampling error, in multiples of "
        "falsePositiveRate.",
    )
