"""Normalizes label strings, and merges several label columns into one."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from idscore.records.arrow_conversion import from_numpy, to_dictionary_array, to_numpy, to_string_array
from idscore.records.schema import BENIGN

ATTACK = "attack"
"""The family of a record that is labelled as an attack without a class name."""

# When label columns are merged, the value with the highest rank is selected.
_UNLABELLED_RANK, _NO_FAMILY_RANK, _BINARY_RANK, _CLASS_RANK = range(4)

# (pattern, label, rank). CTU-13 starts each label with "flow=". Its To- flows come from unknown hosts,
# and its flows that are named for a protocol are unlabelled.
_LABEL_PATTERNS = [
    (r"|-|\?|\(empty\)|nan|null|n/?a|unknown|unlabell?ed|background", None, _UNLABELLED_RANK),
    (r"flow=((from-)?background|to-|tcp-|udp-).*", None, _UNLABELLED_RANK),
    (r"none", BENIGN, _NO_FAMILY_RANK),
    (r"0([.,]0*)?|false|no|f", BENIGN, _BINARY_RANK),
    (r"1([.,]0*)?|true|yes|t", ATTACK, _BINARY_RANK),
    (r"(benign|normal|legitimate)([ _-]?traffic)?\.?", BENIGN, _CLASS_RANK),
    (r"(non|no|not)[ _-]?(attack|malicious)", BENIGN, _CLASS_RANK),
    (r"flow=(from-)?normal.*", BENIGN, _CLASS_RANK),
]


def _parse_label(raw_label: str) -> tuple[str | None, int]:
    """Return the normalized label and its rank."""
    raw_label = raw_label.strip()
    for pattern, label, rank in _LABEL_PATTERNS:
        if re.fullmatch(pattern, raw_label, re.IGNORECASE):
            return label, rank
    return raw_label, _CLASS_RANK


def normalize_label(raw_label: str) -> str | None:
    """Return BENIGN, None if unlabelled, ATTACK for a binary true value, or else `raw_label` stripped."""
    return _parse_label(raw_label)[0]


def is_benign_class_name(raw_label: str) -> bool:
    """Return True for a class name such as "normal", and False for a binary value such as "0"."""
    return _parse_label(raw_label) == (BENIGN, _CLASS_RANK)


def merge_labels(columns: Sequence[pa.Array], row_count: int) -> pa.Array:
    """Return one normalized label per row, from label `columns` of length `row_count`.

    A class name overrides a binary value, and the earlier column breaks ties. The exception is a row whose
    first benign or binary value is benign: that row is benign regardless of its class.
    """
    labels: list[str | None] = [None, BENIGN]
    is_benign, is_decided = np.zeros((2, row_count), bool)
    label_indices, best_ranks = np.zeros(row_count, np.int32), np.full(row_count, _UNLABELLED_RANK, np.int8)
    for column in map(to_dictionary_array, columns):
        parsed_labels = [*map(_parse_label, column.dictionary.to_pylist()), (None, _UNLABELLED_RANK)]
        codes = to_numpy(column.indices, len(parsed_labels) - 1).astype(np.int32)
        ranks = np.array([rank for _, rank in parsed_labels], np.int8)[codes]
        label_indices = np.where(ranks > best_ranks, codes + len(labels), label_indices)
        best_ranks = np.maximum(best_ranks, ranks)
        labels += [label for label, _ in parsed_labels]
        is_benign_code = np.array([label == BENIGN for label, _ in parsed_labels])
        is_benign_in_column = is_benign_code[codes] & (ranks >= _BINARY_RANK)
        is_benign |= is_benign_in_column & ~is_decided
        is_attack_code = np.array([str(label).lower() in (ATTACK, "malicious") for label, _ in parsed_labels])
        is_decided |= is_benign_in_column | is_attack_code[codes]
    label_indices[is_benign] = labels.index(BENIGN)
    return to_string_array(labels).take(from_numpy(label_indices))
