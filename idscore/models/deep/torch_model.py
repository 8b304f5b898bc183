"""An Architecture as a torch module. All random numbers come from generators that the caller provides."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from idscore.models.deep.architectures import LEAKY_RELU_SLOPE, POOLING_EPSILON, Architecture, Pooling

DROPOUT = 0.1


def _apply_pooling(feature_maps: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    if pooling == "max":
        return functional.max_pool2d(feature_maps, 2)
    if pooling == "weighted":
        rectified = feature_maps.relu()
        mean_square = functional.avg_pool2d(rectified * rectified, 2)
        return mean_square / (functional.avg_pool2d(rectified, 2) + POOLING_EPSILON)
    return functional.avg_pool2d(feature_maps, 2) * (4 if pooling == "sum" else 1)


def _apply_dropout(values: torch.Tensor, rng: torch.Generator | None) -> torch.Tensor:
    if rng is None:
        return values
    mask = torch.rand(values.shape, generator=rng, device=values.device) >= DROPOUT
    return values * mask / (1 - DROPOUT)


def get_fan_in(layer: nn.Module) -> int:
    """Return the number of inputs of each unit of `layer`."""
    if isinstance(layer, nn.LSTM):
        return layer.input_size + layer.hidden_size
    return layer.get_parameter("weight")[0].numel()


class TorchModel(nn.Module):
    """A trainable deep network. The attribute names of its layers are the weight names in ONNX files."""

    def __init__(self, architecture: Architecture, rng: torch.Generator) -> None:
        super().__init__()
        self.architecture = architecture
        # On any device but "meta", layers initialize their weights from the generator that all threads share.
        self.convolutions = nn.ModuleList(
            nn.Conv2d(*shape, architecture.kernel_size, device="meta")
            for shape in architecture.convolution_shapes
        )
        self.lstms = nn.ModuleList(nn.LSTM(*shape, device="meta") for shape in architecture.lstm_shapes)
        self.dense = nn.ModuleList(nn.Linear(*shape, device="meta") for shape in architecture.dense_shapes)
        self.to_empty(device="cpu")
        for layer in self.layers:
            gain = 0.1 if layer is self.dense[-1] else 2
            for weights in layer.parameters():
                deviation = math.sqrt(gain / get_fan_in(layer)) if weights.dim() > 1 else 0
                nn.init.normal_(weights, std=deviation, generator=rng)

    @property
    def layers(self) -> list[nn.Module]:
        return [*self.convolutions, *self.lstms, *self.dense]

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the state dict as NumPy arrays."""
        return {name: weights.cpu().numpy() for name, weights in self.state_dict().items()}

    def load_matching_weights(self, weights: dict[str, np.ndarray]) -> bool:
        """Load the `weights` whose name and shape match, and return True if every parameter was loaded."""
        state = self.state_dict()
        names = [name for name in state if name in weights and weights[name].shape == state[name].shape]
        self.load_state_dict({name: torch.tensor(weights[name]) for name in names}, strict=False)
        return len(names) == len(state)

    def forward(
        self, inputs: dict[str, torch.Tensor], dropout_rng: torch.Generator | None = None
    ) -> torch.Tensor:
        architecture, branches = self.architecture, []
        if architecture.filter_counts:
            feature_maps = inputs["matrix"]
            for convolution, side_length in zip(
                self.convolutions, architecture.side_lengths[1:], strict=True
            ):
                padded = functional.pad(feature_maps, architecture.padding * 2)
                feature_maps = functional.leaky_relu(convolution(padded), LEAKY_RELU_SLOPE)
                if side_length < feature_maps.shape[-1]:
                    feature_maps = _apply_pooling(feature_maps, architecture.pooling)
            branches.append(feature_maps.flatten(1))
        if architecture.lstm_widths:
            sequence = inputs["sequence"].transpose(0, 1)
            for lstm in self.lstms:
                sequence = lstm(sequence)[0]
            branches.append(sequence.amax(0))
        hidden = torch.cat([*branches, inputs["vector"]] if "vector" in inputs else branches, 1)
        *hidden_layers, head = self.dense
        for layer in hidden_layers:
            hidden = _apply_dropout(functional.leaky_relu(layer(hidden), LEAKY_RELU_SLOPE), dropout_rng)
        return head(hidden)
