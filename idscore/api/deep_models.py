"""Settings of the candidates `fc`, `cnn` and `lstm`."""

from pydantic import Field

from idscore.api.common import ApiModel


class DeepSettings(ApiModel):
    """Settings that all deep candidates share."""

    width_percent: int = Field(
        default=100,
        ge=1,
        le=100,
        description="Neurons or filters in each layer, as a percentage of the number in the paper.",
    )


class FcSettings(DeepSettings):
    """Settings of the fully connected candidate."""

    configuration: int = Field(
        default=1, ge=1, le=6, description="1 and 2 have 8 layers, 3 and 4 have 12, 5 and 6 have 16."
    )


class CnnSettings(DeepSettings):
    """Settings of the convolutional candidate."""

    configuration: int = Field(
        default=1, ge=1, le=3, description="1, 2 and 3 have 3, 9 and 15 convolutional layers."
    )
    search_trials: int = Field(
        default=0,
        ge=0,
        le=500,
        description="If above 0, a firefly search evaluates this many CNNs instead of `configuration`.",
    )


class LstmSettings(DeepSettings):
    """Settings of the LSTM candidate."""

    configuration: int = Field(
        default=1, ge=1, le=2, description="1 is one layer of 128 cells, and 2 is two layers of 256."
    )
