"""The trained `network` model, scored without torch.

The first layer is an embedding lookup. Each feature adds the table row at its position (interpolated between
two bin edges), and each n-gram adds its row, so no wide input vector is built.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import safetensors.numpy

from idscore.artifacts.repository import to_safetensors
from idscore.features.encoder import EncodedRows
from idscore.jit.cache import compile_kernel
from idscore.models.base import MultiHeadClassifier
from idscore.models.kernels.dense import apply_dense_layer, write_dense_layer
from idscore.models.kernels.embedding_sum import create_row_adder

HIDDEN_WIDTH = 64
_add_rows = create_row_adder(HIDDEN_WIDTH)
_STORED_KEYS = {
    "feature_offsets": "first_row",
    "feature_table": "feature_table",
    "ngram_table": "word_table",
    "first_bias": "first_bias",
    "second_weights": "second",
    "second_bias": "second_bias",
    "head_weights": "head",
    "head_bias": "head_bias",
}
"""The safetensors key of each EmbeddingNetwork field."""


@compile_kernel
def add_ngram_embeddings(
    hidden: np.ndarray, offsets: np.ndarray, ngram_ids: np.ndarray, table: np.ndarray
) -> None:
    """Add to each `hidden[r]` the `table` rows `ngram_ids[offsets[r] : offsets[r + 1]]`."""
    for row in range(len(hidden)):
        _add_rows(hidden[row], table, ngram_ids[offsets[row] : offsets[row + 1]], None)


@compile_kernel
def _add_feature_embeddings(
    hidden: np.ndarray, positions: np.ndarray, feature_offsets: np.ndarray, table: np.ndarray
) -> None:
    for row in range(len(hidden)):
        for feature in range(len(feature_offsets)):
            position = positions[row, feature]
            if position:  # Position 0, by far the most frequent, is folded into the bias.
                level = int(position)
                index, fraction = np.uint64(feature_offsets[feature] + level), position - np.float32(level)
                for unit in range(HIDDEN_WIDTH):
                    lower = table[index, unit]
                    hidden[row, unit] += lower + fraction * (table[index + np.uint64(1), unit] - lower)


@dataclass(frozen=True)
class EmbeddingNetwork(MultiHeadClassifier):
    """An embedding layer, a dense layer and an output head, with ReLU between them."""

    feature_offsets: np.ndarray
    """The index of each feature's first row in `feature_table`."""
    feature_table: np.ndarray
    ngram_table: np.ndarray
    first_bias: np.ndarray
    second_weights: np.ndarray
    second_bias: np.ndarray
    head_weights: np.ndarray
    head_bias: np.ndarray

    def predict_outputs(self, rows: EncodedRows) -> np.ndarray:
        return apply_dense_layer(self._compute_hidden(rows), self.head_weights, self.head_bias, rectify=True)

    def predict_logits(self, rows: EncodedRows) -> np.ndarray:
        weights, bias = self.head_weights[:, :1], self.head_bias[:1]
        return apply_dense_layer(self._compute_hidden(rows), weights, bias, rectify=True)[:, 0]

    def _compute_hidden(self, rows: EncodedRows) -> np.ndarray:
        """Return the second layer's (rows, HIDDEN_WIDTH) output, before ReLU."""
        hidden = np.tile(self.first_bias, (len(rows), 1))
        if self.feature_table.any():
            _add_feature_embeddings(hidden, rows.positions, self.feature_offsets, self.feature_table)
        if len(self.ngram_table):
            add_ngram_embeddings(hidden, rows.bags.offsets, rows.bags.ngram_ids, self.ngram_table)
        write_dense_layer(hidden, hidden, self.second_weights, self.second_bias, True)
        return hidden

    def dump(self) -> bytes:
        return to_safetensors({key: getattr(self, field) for field, key in _STORED_KEYS.items()})

    @classmethod
    def load(cls, data: bytes) -> EmbeddingNetwork:
        """Deserialize the result of `dump`."""
        arrays = safetensors.numpy.load(data)
        fields = {field: arrays[key] for field, key in _STORED_KEYS.items()}
        # Arrow aligns its buffers to cache lines, so an n-gram's row spans four lines instead of five.
        buffer = pa.allocate_buffer(fields["ngram_table"].nbytes)
        aligned_table = np.frombuffer(buffer, np.float32).reshape(-1, HIDDEN_WIDTH)
        aligned_table[:] = fields["ngram_table"]
        return cls(**fields | {"ngram_table": aligned_table})
