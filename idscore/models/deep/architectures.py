"""Network architectures as data, from which their cost, torch module and ONNX graph are derived."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from idscore.api.deep_models import CnnSettings, DeepSettings, FcSettings, LstmSettings
from idscore.features.encoder import EncodedRows
from idscore.models.deep.inputs import InputLayout

LEAKY_RELU_SLOPE = 0.01
POOLING_EPSILON = 1e-3
"""Prevents division by zero in weighted pooling."""
Pooling = Literal["average", "max", "weighted", "sum"]

_FC_BLOCKS = [
    (128, 64),
    (64, 128),
    (256, 128, 64),
    (64, 128, 256),
    (256, 128, 64, 32),
    (32, 64, 128, 256),
]
"""The layer widths of each configuration. Each width is repeated for four layers."""
_CNN_REPEATS = [1, 3, 5]
_LSTM_WIDTHS = [[128], [256, 256]]
_STORED_KEYS = {
    "output_count": "outputs",
    "dense_widths": "dense",
    "lstm_widths": "cells",
    "filter_counts": "filters",
    "kernel_size": "kernel",
    "pooled_layers": "pooled",
    "pooling": "pooling",
}
"""The JSON key of each Architecture field other than `layout`."""


@dataclass(frozen=True)
class Architecture:
    """Convolutions over the matrix, or LSTM layers over the sequence, or neither; then dense layers."""

    layout: InputLayout
    output_count: int
    """The outputs are the log-odds of an attack, then a logit for each family."""
    dense_widths: Sequence[int] = ()
    lstm_widths: Sequence[int] = ()
    filter_counts: Sequence[int] = ()
    kernel_size: int = 5
    pooled_layers: Sequence[int] = ()
    """The indices of the convolutions that are followed by 2x2 pooling, if the matrix side is even."""
    pooling: Pooling = "max"

    @property
    def input_names(self) -> list[str]:
        """The names of the input tensors. "vector" is included unless another input already contains it."""
        names = ["matrix"] if self.filter_counts else ["sequence"] if self.lstm_widths else []
        return names + (["vector"] if self.layout.payload_bytes or not names else [])

    def build_input_arrays(self, rows: EncodedRows) -> dict[str, np.ndarray]:
        """Return the input tensors for `rows`, by name."""
        layout = self.layout
        builders = {
            "vector": layout.build_vector,
            "matrix": layout.build_matrix,
            "sequence": layout.build_sequence,
        }
        arrays = {name: builders[name](rows) for name in self.input_names}
        if self.filter_counts and "vector" in arrays:
            # Without scaling, thousands of convolution outputs would dominate the few features.
            arrays["vector"] *= math.sqrt(self.dense_shapes[0][0] / max(len(layout.level_counts), 1))
        return arrays

    @property
    def side_lengths(self) -> list[int]:
        """The matrix's side length before each convolution, and after the last."""
        lengths = [self.layout.side_length]
        for layer in range(len(self.filter_counts)):
            is_pooled = layer in self.pooled_layers and lengths[-1] % 2 == 0
            lengths.append(lengths[-1] // 2 if is_pooled else lengths[-1])
        return lengths

    @property
    def padding(self) -> tuple[int, int]:
        """The padding before and after each axis, so that a convolution preserves the side length."""
        return (self.kernel_size - 1) // 2, self.kernel_size // 2

    @property
    def convolution_shapes(self) -> list[tuple[int, int]]:
        """(input channels, output channels) of each convolution."""
        return list(pairwise([1, *self.filter_counts]))

    @property
    def lstm_shapes(self) -> list[tuple[int, int]]:
        """(input size, hidden size) of each LSTM layer."""
        return list(pairwise([self.layout.sequence_shape[1], *self.lstm_widths])) if self.lstm_widths else []

    @property
    def dense_shapes(self) -> list[tuple[int, int]]:
        """(inputs, outputs) of each dense layer. The last is the output layer."""
        if self.filter_counts:
            backbone_width = self.filter_counts[-1] * self.side_lengths[-1] ** 2
        else:
            backbone_width = sum(self.lstm_widths[-1:])
        vector_width = self.layout.vector_width if "vector" in self.input_names else 0
        return list(pairwise([backbone_width + vector_width, *self.dense_widths, self.output_count]))

    @property
    def cost(self) -> int:
        """The multiply-adds to score one row."""
        convolutions = zip(self.convolution_shapes, self.side_lengths, strict=False)
        convolution_cost = sum(
            math.prod(shape) * (self.kernel_size * side) ** 2 for shape, side in convolutions
        )
        lstm_cost = sum(
            4 * (input_size + hidden_size) * hidden_size * self.layout.sequence_shape[0]
            for input_size, hidden_size in self.lstm_shapes
        )
        return convolution_cost + lstm_cost + sum(map(math.prod, self.dense_shapes))

    def to_json(self) -> str:
        """Serialize the architecture for the ONNX metadata."""
        stored_fields = {key: getattr(self, field) for field, key in _STORED_KEYS.items()}
        return json.dumps({"inputs": self.layout.to_dict()} | stored_fields)

    @classmethod
    def from_json(cls, document: str) -> Architecture:
        """Deserialize the result of `to_json`."""
        stored_fields = json.loads(document)
        fields = {field: stored_fields[key] for field, key in _STORED_KEYS.items()}
        return cls(InputLayout.from_dict(stored_fields["inputs"]), **fields)


def scale_widths(widths: Sequence[int], settings: DeepSettings, repeats: int = 1) -> list[int]:
    """Return `widths` scaled by `settings.width_percent` (to at least 2), each repeated `repeats` times."""
    return [max(width * settings.width_percent // 100, 2) for width in widths for _ in range(repeats)]


def build_fc_architecture(layout: InputLayout, output_count: int, settings: FcSettings) -> Architecture:
    """Return the fully connected architecture that `settings.configuration` selects."""
    return Architecture(
        layout, output_count, scale_widths(_FC_BLOCKS[settings.configuration - 1], settings, 4)
    )


def build_cnn_architecture(layout: InputLayout, output_count: int, settings: CnnSettings) -> Architecture:
    """Return the convolutional architecture that `settings.configuration` selects."""
    repeats = _CNN_REPEATS[settings.configuration - 1]
    return Architecture(
        layout,
        output_count,
        dense_widths=scale_widths([1024], settings, repeats),
        filter_counts=scale_widths([64, 128, 256], settings, repeats),
        pooled_layers=[block * repeats - 1 for block in (1, 2, 3)],
    )


def build_lstm_architecture(layout: InputLayout, output_count: int, settings: LstmSettings) -> Architecture:
    """Return the LSTM architecture that `settings.configuration` selects."""
    widths = scale_widths(_LSTM_WIDTHS[settings.configuration - 1], settings)
    return Architecture(layout, output_count, dense_widths=widths[-1:], lstm_widths=widths)
