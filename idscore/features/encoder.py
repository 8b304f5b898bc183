"""Encodes records as the arrays that every model reads. The encoder is fitted on training rows only."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from idscore.artifacts.repository import to_json, to_safetensors
from idscore.errors import InputError
from idscore.features.ngrams.bags import NgramBags
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.jit.cache import compile_kernel
from idscore.records.arrow_conversion import (
    count_distinct_values,
    get_binary_buffers,
    is_string_type,
    to_category_codes,
    to_numpy,
)

QUANTILE_COUNT = 16
MAX_BIN_EDGES = 32
MAX_CATEGORIES = 128
PAYLOAD_PREFIX_BYTES = 1024
_MAX_MAGNITUDE = 1e30
"""Values are clipped to this magnitude, so that their differences fit a float32."""
_SETTINGS_FILE, _VOCABULARY_FILE = "encoder.json", "vocabulary.safetensors"


def _get_public_category_columns() -> set[str]:
    """Return the names of the categorical columns that the built-in layouts define."""
    from idscore.ingest.tables.layouts import ColumnNaming, load_catalogue

    return {name for layout in load_catalogue().layouts for name in ColumnNaming(layout).categories}


@dataclass(frozen=True)
class Feature:
    """The fitted encoding of one numeric or categorical column."""

    name: str
    bin_edges: list[float] | None = None
    """The ascending bin edges of a numeric feature."""
    categories: list[str] | None = None
    """The values of a categorical feature, most frequent first."""
    benign_percentiles: list[float] | None = None
    """The 1st, 50th and 99th percentiles of the benign rows' values or category codes."""
    is_public: bool = False
    """Whether the categories may be displayed. A column of unknown meaning can contain passwords."""

    @property
    def level_count(self) -> int:
        """The number of bin edges or categories."""
        return len(self.bin_edges or self.categories or ())

    def encode_column(self, column: pa.Array) -> np.ndarray:
        """Return the numeric values (NaN if missing), or the category codes (`level_count` if unknown)."""
        if self.categories is not None:
            codes = {category: code for code, category in enumerate(self.categories)}
            return to_category_codes(column, codes, self.level_count)
        if is_string_type(column.type):
            raise InputError(f"column '{self.name}' contains strings, but the model expects numeric values")
        return to_numpy(column, np.nan)

    @classmethod
    def fit(cls, name: str, column: pa.Array, is_benign: np.ndarray) -> Feature:
        """Fit the categories or bin edges on `column`, and the percentiles on its `is_benign` rows."""
        if is_string_type(column.type):
            most_frequent = count_distinct_values(column).most_common(MAX_CATEGORIES)
            feature = cls(name, categories=[category for category, _ in most_frequent])
            values = feature.encode_column(column)
        else:
            unclipped = to_numpy(column, np.nan).astype(np.float64)
            values = np.clip(unclipped, -_MAX_MAGNITUDE, _MAX_MAGNITUDE).astype(np.float32)
            valid = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1, np.float32)
            # Quantiles of the distinct values preserve resolution in a column dominated by one value.
            fractions = np.linspace(0, 1, QUANTILE_COUNT)
            edges = [np.quantile(sample, fractions, method="nearest") for sample in (valid, np.unique(valid))]
            feature = cls(name, bin_edges=np.unique(edges).tolist())
        benign_values, percentiles = values[is_benign & ~np.isnan(values)], None
        if len(benign_values):
            percentiles = np.quantile(benign_values, [0.01, 0.5, 0.99], method="nearest").tolist()
        is_public = name in _get_public_category_columns()
        return replace(feature, benign_percentiles=percentiles, is_public=is_public)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in encoder.json."""
        return {
            "name": self.name,
            "knots": self.bin_edges,
            "categories": self.categories,
            "normal": self.benign_percentiles,
            "public": self.is_public,
        }

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> Feature:
        """Invert `to_dict`."""
        return cls(
            stored_fields["name"],
            stored_fields["knots"],
            stored_fields["categories"],
            stored_fields["normal"],
            stored_fields["public"],
        )


@compile_kernel(error_model="numpy")
def _compute_positions(
    values: np.ndarray, bin_edges: np.ndarray, level_counts: np.ndarray, is_category: np.ndarray
) -> np.ndarray:
    """Convert `EncodedRows.values` to `EncodedRows.positions`."""
    feature_count, row_count = values.shape
    positions = np.empty((row_count, feature_count), np.float32)
    bin_indices = np.empty(256, np.int32)
    for start in range(0, row_count, len(bin_indices)):
        for feature in range(feature_count):
            column = values[feature, start : start + len(bin_indices)]
            edges, level_count = bin_edges[feature], level_counts[feature]
            bin_indices[:] = 0
            # Counting the inner edges below a value is branch-free, and so faster than a binary search.
            for edge in edges[1 : 1 if is_category[feature] else level_count - 1]:
                for row in range(len(column)):
                    bin_indices[row] += column[row] >= edge
            for row in range(len(column)):
                value, bin_index = column[row], np.uint32(bin_indices[row])
                fraction = (
                    (value - edges[bin_index]) / (edges[bin_index + 1] - edges[bin_index])
                    if level_count > 1
                    else np.float32(0)
                )
                position = np.float32(bin_index) + min(max(fraction, np.float32(0)), np.float32(1))
                positions[np.uint64(start + row), feature] = (
                    value if is_category[feature] else position if value == value else np.float32(level_count)
                )
    return positions


@compile_kernel
def _copy_payload_prefixes(prefixes: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> None:
    """Copy the first bytes of each row's payload into `prefixes` (rows, width)."""
    for row in range(len(prefixes)):
        for index in range(min(prefixes.shape[1], offsets[row + 1] - offsets[row])):
            prefixes[row, index] = data[offsets[row] + index]


@dataclass(frozen=True)
class EncodedRows:
    """A batch of rows as model inputs."""

    values: np.ndarray
    """(features, rows) float32: see `Feature.encode_column`."""
    positions: np.ndarray
    """(rows, features) float32: a numeric value's fractional index among the bin edges (2.5 is midway from
    the third edge to the fourth), or a category code. Missing and unknown values get `level_count`."""
    bags: NgramBags
    oov_counts: np.ndarray
    """(rows, n-gram specs): the number of out-of-vocabulary n-grams."""
    payload_prefixes: np.ndarray
    """(rows, PAYLOAD_PREFIX_BYTES) uint8, or (rows, 0) if the encoder omits them: each payload column's first
    bytes, padded with zeros. The width is divided evenly among the columns."""

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, row_indices: np.ndarray) -> EncodedRows:
        """Return the rows at `row_indices`."""
        return EncodedRows(
            self.values.take(row_indices, axis=1),
            self.positions.take(row_indices, axis=0),
            self.bags.take(row_indices),
            self.oov_counts.take(row_indices, axis=0),
            self.payload_prefixes.take(row_indices, axis=0),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[EncodedRows]) -> EncodedRows:
        """Return the rows of all `parts`, in order."""
        return cls(
            np.concatenate([part.values for part in parts], axis=1),
            np.concatenate([part.positions for part in parts]),
            NgramBags.concatenate([part.bags for part in parts]),
            np.concatenate([part.oov_counts for part in parts]),
            np.concatenate([part.payload_prefixes for part in parts]),
        )


@dataclass(frozen=True)
class Encoder:
    """Converts record batches to `EncodedRows`."""

    features: list[Feature]
    vocabulary: Vocabulary
    includes_payload_prefixes: bool = False
    """Only some model types read raw payload bytes."""

    @property
    def columns(self) -> list[str]:
        """The names of the required input columns."""
        return [feature.name for feature in self.features] + self.vocabulary.columns

    @cached_property
    def level_counts(self) -> np.ndarray:
        """(features,): each feature's `level_count`."""
        return np.array([feature.level_count for feature in self.features], np.int64)

    @cached_property
    def is_category(self) -> np.ndarray:
        """(features,): the mask of the categorical features."""
        return np.array([feature.categories is not None for feature in self.features], bool)

    @cached_property
    def _bin_edges(self) -> np.ndarray:
        """(features, MAX_BIN_EDGES): each feature's bin edges, padded with zeros."""
        padded_edges = np.zeros((len(self.features), MAX_BIN_EDGES), np.float32)
        for row, feature in zip(padded_edges, self.features, strict=True):
            row[: len(feature.bin_edges or ())] = feature.bin_edges or ()
        return padded_edges

    def encode(self, rows: pa.RecordBatch) -> EncodedRows:
        """Encode `rows`. Raise InputError if a column is missing, or a numeric column contains strings."""
        column_names = set(rows.schema.names)
        if missing := [name for name in self.columns if name not in column_names]:
            message = f"missing columns that the model requires: {', '.join(missing)}"
            if "src_payload" in missing:
                message += (
                    ". The model was trained on captures: to score a meter's logs, "
                    "train with --keep-to (keepTo)"
                )
            raise InputError(message)
        values = np.empty((len(self.features), len(rows)), np.float32)
        with np.errstate(over="ignore"):
            for column, feature in zip(values, self.features, strict=True):
                column[:] = feature.encode_column(rows[feature.name])
        matches = self.vocabulary.match_ngrams(rows)
        encoded = self.encode_values(values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=values), matches.bags)
        encoded = replace(encoded, oov_counts=matches.oov_counts)
        column_prefixes = self._split_payload_prefixes(encoded)
        for name, prefixes in zip(self.vocabulary.columns, column_prefixes, strict=False):
            _copy_payload_prefixes(prefixes, *get_binary_buffers(rows[name]))
        return encoded

    def _split_payload_prefixes(self, rows: EncodedRows) -> list[np.ndarray]:
        """Return one view of `rows.payload_prefixes` per payload column."""
        if not rows.payload_prefixes.size:
            return []
        return np.array_split(rows.payload_prefixes, len(self.vocabulary.columns), axis=1)

    def encode_values(self, values: np.ndarray, bags: NgramBags) -> EncodedRows:
        """Build rows from `values` (features, rows) and `bags`. OOV counts and payload prefixes are zero."""
        row_count, spec_count = values.shape[1], len(self.vocabulary.specs)
        positions = _compute_positions(values, self._bin_edges, self.level_counts, self.is_category)
        prefix_bytes = PAYLOAD_PREFIX_BYTES if self.includes_payload_prefixes and spec_count else 0
        prefixes = np.zeros((row_count, prefix_bytes), np.uint8)
        return EncodedRows(values, positions, bags, np.zeros((row_count, spec_count), np.int32), prefixes)

    def dump(self) -> dict[str, bytes]:
        """Return the content of the encoder's files, by file name."""
        vocabulary = self.vocabulary
        settings = {
            "features": [feature.to_dict() for feature in self.features],
            "views": [spec.to_dict() for spec in vocabulary.specs],
        }
        arrays = {"view_of": vocabulary.spec_indices, "keys": vocabulary.keys, "gain": vocabulary.gain}
        return {_SETTINGS_FILE: to_json(settings), _VOCABULARY_FILE: to_safetensors(arrays)}

    @classmethod
    def load(cls, read_file: Callable[[str], bytes], includes_payload_prefixes: bool = False) -> Encoder:
        """Invert `dump`. `read_file` returns a file's content by file name."""
        settings = json.loads(read_file(_SETTINGS_FILE))
        arrays = safetensors.numpy.load(read_file(_VOCABULARY_FILE))
        features = [Feature.from_dict(stored_fields) for stored_fields in settings["features"]]
        specs = [NgramSpec.from_dict(stored_fields) for stored_fields in settings["views"]]
        vocabulary = Vocabulary(specs, arrays["view_of"], arrays["keys"], arrays["gain"])
        return cls(features, vocabulary, includes_payload_prefixes)
