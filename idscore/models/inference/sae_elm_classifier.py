"""The trained SAE-ELM, scored without torch."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from idscore.artifacts.repository import to_safetensors
from idscore.features.encoder import EncodedRows
from idscore.models.base import MultiHeadClassifier
from idscore.models.kernels.dense import apply_dense_layer, apply_sigmoid

MAX_NGRAMS = 512
"""The number of top-ranked n-grams that are inputs."""
BLOCK_ROWS = 2048
_STORED_KEYS = {
    "level_counts": "levels",
    "is_category": "is_category",
    "code_weights": "code",
    "code_bias": "code_bias",
    "hidden_weights": "hidden",
    "hidden_bias": "hidden_bias",
    "head_weights": "head",
    "head_bias": "head_bias",
}
"""The safetensors key of each SaeElmClassifier field."""


def compute_input_widths(level_counts: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """Return the number of input columns of each feature."""
    return np.where(is_category, level_counts + 1, 1)


def build_inputs(
    rows: EncodedRows, level_counts: np.ndarray, is_category: np.ndarray, width: int
) -> np.ndarray:
    """Return (rows, width) inputs in [0, 1]: numeric ranks and one-hot categories, then n-gram indicators."""
    inputs, row_indices = np.zeros((len(rows), width), np.float32), np.arange(len(rows))
    offsets = np.r_[0, compute_input_widths(level_counts, is_category).cumsum()]
    feature_offsets, ngram_offset, ngram_ids = offsets[:-1], offsets[-1], rows.bags.ngram_ids
    inputs[:, feature_offsets[~is_category]] = rows.positions[:, ~is_category] / level_counts[~is_category]
    category_columns = feature_offsets[is_category] + rows.positions[:, is_category].astype(np.int64)
    inputs[row_indices[:, None], category_columns] = 1
    is_input = ngram_ids < width - ngram_offset
    inputs[row_indices.repeat(np.diff(rows.bags.offsets))[is_input], ngram_offset + ngram_ids[is_input]] = 1
    return inputs


@dataclass(frozen=True)
class SaeElmClassifier(MultiHeadClassifier):
    """A sparse autoencoder's encoder, a random hidden layer and a linear output head."""

    level_counts: np.ndarray
    is_category: np.ndarray
    code_weights: np.ndarray
    code_bias: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    head_weights: np.ndarray
    head_bias: np.ndarray

    def predict_outputs(self, rows: EncodedRows) -> np.ndarray:
        outputs = np.empty((len(rows), len(self.head_bias)), np.float32)
        for start in range(0, len(rows), BLOCK_ROWS):
            block = np.arange(start, min(start + BLOCK_ROWS, len(rows)))
            inputs = build_inputs(
                rows.take(block), self.level_counts, self.is_category, len(self.code_weights)
            )
            code = apply_sigmoid(apply_dense_layer(inputs, self.code_weights, self.code_bias))
            hidden = apply_sigmoid(apply_dense_layer(code, self.hidden_weights, self.hidden_bias))
            outputs[block] = apply_dense_layer(hidden, self.head_weights, self.head_bias)
        return outputs

    def dump(self) -> bytes:
        return to_safetensors({key: getattr(self, field) for field, key in _STORED_KEYS.items()})

    @classmethod
    def load(cls, data: bytes) -> SaeElmClassifier:
        """Deserialize the result of `dump`."""
        arrays = safetensors.numpy.load(data)
        return cls(**{field: arrays[key] for field, key in _STORED_KEYS.items()})
