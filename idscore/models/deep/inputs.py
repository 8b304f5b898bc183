"""Builds the input tensors of the deep networks, for both training and detection."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from idscore.features.encoder import EncodedRows, Encoder

MAX_NGRAMS = 1024
"""The number of n-grams in the feature vector. Each adds a column to the first dense layer."""
_PACKET_SIZE_FEATURES = [f"size_{index}" for index in range(1, 9)]
_MISSING_RANK = -2.0
_STORED_KEYS = {
    "level_counts": "levels",
    "is_category": "is_category",
    "ngram_count": "words",
    "payload_bytes": "payload_bytes",
    "packet_features": "packets",
}
"""The JSON key of each InputLayout field."""


@dataclass(frozen=True)
class InputLayout:
    """The mapping from an encoded row to a vector, a matrix and a sequence."""

    level_counts: list[int]
    is_category: list[bool]
    ngram_count: int
    payload_bytes: int
    packet_features: list[int]
    """The indices of the features that are the first packets' sizes."""

    @classmethod
    def from_encoder(cls, encoder: Encoder, rows: EncodedRows) -> InputLayout:
        """Return the layout for `encoder`, with the payload prefix length of `rows`."""
        numeric_indices = {
            feature.name: index
            for index, feature in enumerate(encoder.features)
            if feature.categories is None
        }
        return cls(
            encoder.level_counts.tolist(),
            encoder.is_category.tolist(),
            min(MAX_NGRAMS, len(encoder.vocabulary)),
            rows.payload_prefixes.shape[1],
            [numeric_indices[name] for name in _PACKET_SIZE_FEATURES if name in numeric_indices],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by stored key."""
        return {key: getattr(self, field) for field, key in _STORED_KEYS.items()}

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> InputLayout:
        """Rebuild a layout from the result of `to_dict`."""
        return cls(**{field: stored_fields[key] for field, key in _STORED_KEYS.items()})

    @cached_property
    def _feature_widths(self) -> np.ndarray:
        return np.where(self.is_category, np.add(self.level_counts, 1), 1).astype(np.int64)

    @cached_property
    def vector_width(self) -> int:
        return int(self._feature_widths.sum()) + self.ngram_count

    @cached_property
    def side_length(self) -> int:
        """The side of the square matrix: a multiple of 8, so that pooling can halve it three times."""
        return 8 * math.ceil(math.sqrt(self.payload_bytes or self.vector_width) / 8)

    @cached_property
    def sequence_shape(self) -> tuple[int, int]:
        """(steps, values per step)."""
        matrix_rows = math.ceil((self.payload_bytes or self.vector_width) / self.side_length)
        return len(self.packet_features) + matrix_rows, self.side_length + bool(self.packet_features)

    def build_vector(self, rows: EncodedRows) -> np.ndarray:
        """Return (rows, vector_width): numeric ranks in [-1, 1], one-hot categories, n-gram indicators."""
        vector, row_indices = np.zeros((len(rows), self.vector_width), np.float32), np.arange(len(rows))
        is_category = np.array(self.is_category, bool)
        offsets = self._feature_widths.cumsum() - self._feature_widths
        positions = rows.positions[:, ~is_category]
        level_counts = np.array(self.level_counts, np.float32)[~is_category]
        ranks = 2 * positions / np.maximum(level_counts - 1, 1) - 1
        vector[:, offsets[~is_category]] = np.where(positions < level_counts, ranks, _MISSING_RANK)
        category_columns = offsets[is_category] + rows.positions[:, is_category].astype(np.int64)
        vector[row_indices[:, None], category_columns] = 1
        ngram_ids, ngram_rows = rows.bags.ngram_ids, row_indices.repeat(np.diff(rows.bags.offsets))
        is_input = ngram_ids < self.ngram_count
        vector[ngram_rows[is_input], self.vector_width - self.ngram_count + ngram_ids[is_input]] = 1
        return vector

    def build_matrix(self, rows: EncodedRows) -> np.ndarray:
        """Return (rows, 1, side, side): the payload bytes or, without a payload, the vector, row-major."""
        cells = rows.payload_prefixes / np.float32(128) if self.payload_bytes else self.build_vector(rows)
        padded = np.pad(cells, [(0, 0), (0, self.side_length**2 - cells.shape[1])])
        return padded.reshape(len(rows), 1, self.side_length, self.side_length)

    def build_sequence(self, rows: EncodedRows) -> np.ndarray:
        """Return (rows, steps, values): a step for each of the first packets, then for each matrix row."""
        sequence = np.zeros((len(rows), *self.sequence_shape), np.float32)
        packet_count = len(self.packet_features)
        sizes = np.nan_to_num(rows.values[self.packet_features].T)
        sequence[:, :packet_count, -1] = np.sign(sizes) * np.log1p(np.abs(sizes)) / 4
        matrix_rows = sequence.shape[1] - packet_count
        sequence[:, packet_count:, : self.side_length] = self.build_matrix(rows)[:, 0, :matrix_rows]
        return sequence
