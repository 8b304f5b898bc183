"""Specifies how n-grams are extracted from a column.

Mapping every digit to 0, and optionally every letter to a or A, makes ids, names and amounts identical. What
remains is a request's structure, which an attack must change and which a model can learn from few examples.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from idscore.api.dataset import NgramSettings
from idscore.records.arrow_conversion import get_binary_buffers
from idscore.records.schema import TOKENS

_FOLDED_RANGES = {"digits": (b"09",), "shape": (b"09", b"az", b"AZ")}
"""For each alphabet, the inclusive byte ranges that are mapped to their first byte."""
_TOKEN_BYTES = 2
"""Tokens are XOR-folded to this size, so that four fit a 64-bit window."""

NgramInput = tuple[np.ndarray, np.ndarray, np.ndarray, int, int]
"""A column as kernel input: row offsets, data, a 256-entry byte map, and n-gram size and step in bytes."""


@dataclass(frozen=True)
class NgramSpec:
    """The n-grams of one column, size and alphabet."""

    column: str
    size: int
    """In tokens for the TOKENS column, else in bytes."""
    alphabet: str = "bytes"

    def prepare_input(self, column: pa.Array) -> NgramInput:
        """Convert `column` to the input of the n-gram kernels."""
        offsets, data = get_binary_buffers(column)
        byte_map = np.arange(256, dtype=np.uint8)
        for first, last in _FOLDED_RANGES.get(self.alphabet, ()):
            byte_map[first : last + 1] = first
        if self.column != TOKENS:
            return offsets, data, byte_map, self.size, 1
        halves = data[offsets[0] : offsets[-1]].view("<u2").reshape(-1, 2)
        offsets, data = (offsets - offsets[0]) // 2, (halves[:, 0] ^ halves[:, 1]).view(np.uint8)
        offsets.flags.writeable = data.flags.writeable = False
        return offsets, data, byte_map, self.size * _TOKEN_BYTES, _TOKEN_BYTES

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in encoder.json."""
        return {"column": self.column, "size": self.size, "alphabet": self.alphabet}

    @classmethod
    def from_dict(cls, stored_fields: dict[str, Any]) -> NgramSpec:
        """Invert `to_dict`."""
        return cls(stored_fields["column"], stored_fields["size"], stored_fields["alphabet"])


def build_ngram_specs(column: str, settings: NgramSettings) -> list[NgramSpec]:
    """Return the specs that `settings` define for a payload column or the TOKENS column."""
    if column == TOKENS:
        return [NgramSpec(column, size) for size in settings.token_sizes]
    return [NgramSpec(column, ngram_type.size, ngram_type.alphabet) for ngram_type in settings.kinds]
