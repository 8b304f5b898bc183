"""The types of evidence for a model's score. Payloads and unrecognised strings are quoted only on request."""

import math
from dataclasses import dataclass

import numpy as np

from idscore.features.encoder import Feature
from idscore.records.schema import TOKENS

MAX_QUOTED_LENGTH = 160
"""The most bytes or characters in one quotation. A quarter as many system calls are quoted."""


def _format_number(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def _quote_bytes(data: bytes) -> str:
    escaped = data[:MAX_QUOTED_LENGTH].decode("latin-1").encode("unicode_escape").decode().replace('"', r"\"")
    return f'"{escaped}"' + "..." * (len(data) > MAX_QUOTED_LENGTH)


def _describe_number(name: str, value: float, low: float, median: float, high: float) -> str:
    # Use enough digits to distinguish the value from those that are printed with it.
    rounded = _format_number(value, 3)
    is_ambiguous = any(
        value != other and rounded == _format_number(other, 3) for other in (low, median, high)
    )
    value_string, low_string, median_string, high_string = (
        _format_number(item, 8 if is_ambiguous else 3) for item in (value, low, median, high)
    )
    normal_range = f"normal ({low_string})" if low == high else f"normal ({low_string} to {high_string})"
    if math.isnan(value):
        return f"{name} is missing, unlike {normal_range}"
    direction = "above" if value > median else "below"
    if low <= value <= high:
        return f"{name}={value_string}, within {normal_range} but {direction} the usual {median_string}"
    return f"{name}={value_string}, {direction} {normal_range}"


@dataclass(frozen=True)
class FeatureEvidence:
    """A feature whose value raised the score."""

    feature: Feature
    value: float
    """The number, or the index of the category."""
    category: object = None
    """The record's raw value, for a categorical feature."""

    def describe(self, show_payloads: bool) -> str:
        feature, value = self.feature, self.value
        assert feature.benign_percentiles, f"feature {feature.name} has no benign percentiles"
        if feature.categories is None:
            return _describe_number(feature.name, value, *feature.benign_percentiles)
        names, (_, median, high) = feature.categories, feature.benign_percentiles
        is_recognized = value < len(names)
        if show_payloads and self.category is not None:
            actual, names = (
                _quote_bytes(str(self.category).encode()),
                [_quote_bytes(name.encode()) for name in names],
            )
        elif feature.is_public:
            actual = names[int(value)] if is_recognized else "(new or missing)"
        else:
            return f"{feature.name} holds {'unusual' if is_recognized else 'new or no'} text (not shown)"
        frequency = "rare" if value > high else "less common"
        return f"{feature.name}={actual}, {frequency} (usually {[*names, 'missing'][int(median)]})"


@dataclass(frozen=True)
class SpanEvidence:
    """The range `start:stop` of a payload that raised the score, in bytes or, for TOKENS, in tokens."""

    column: str
    payload: bytes
    start: int
    stop: int
    is_trace: bool = False

    def describe(self, show_payloads: bool) -> str:
        """Return the sentence. It numbers bytes from 0, as a hex dump does, and tokens from 1."""
        start, stop = self.start, self.stop
        if self.column != TOKENS:
            sentence = f"{self.column} bytes {start} to {stop - 1} of {len(self.payload)} are unlike normal"
            return f"{sentence}: {_quote_bytes(self.payload[start:stop])}" if show_payloads else sentence
        tokens = np.frombuffer(self.payload, "<u4")
        unit = "calls" if self.is_trace else "words and marks"
        sentence = f"{unit} {start + 1} to {stop} of {len(tokens)} are unlike normal"
        # A log's tokens are stored only as hashes, so they cannot be quoted.
        if show_payloads and self.is_trace:
            calls = tokens[start:stop][: MAX_QUOTED_LENGTH // 4]
            return f"{sentence}: {' '.join(map(str, calls))}" + "..." * (len(calls) < stop - start)
        return sentence


class CombinationEvidence:
    """No single feature or span accounts for the score."""

    def describe(self, show_payloads: bool) -> str:
        return "no one value stands out: it is the mix that is unusual"
