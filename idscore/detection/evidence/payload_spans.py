"""Proposes the spans of a payload that may account for its score. The explainer tests them on the model."""

import numpy as np
import pyarrow as pa

from idscore.features.labelled_examples import LabelledExamples
from idscore.features.ngrams.vocabulary import NO_NGRAM_ID, OOV_ID, Vocabulary
from idscore.jit.cache import compile_kernel
from idscore.records.arrow_conversion import build_binary_array, get_binary_buffers
from idscore.records.schema import TOKENS

_SMOOTHING = 1e-3
"""Added to the fraction of rows that contain an n-gram."""
_MIN_LOG_ODDS = 1.25
"""An n-gram with higher log-odds extends a span, and one with lower log-odds counts against it."""


def compute_ngram_log_odds(sample: LabelledExamples, vocabulary_size: int) -> np.ndarray:
    """Return, for each n-gram, the log of its frequency in attack rows over its frequency in benign rows."""
    bags = sample.rows.bags
    is_in_attack = np.repeat(sample.is_attack, np.diff(bags.offsets))
    attack_frequency, benign_frequency = (
        np.bincount(bags.ngram_ids[ngram_mask], minlength=vocabulary_size) / max(row_mask.sum(), 1)
        + _SMOOTHING
        for ngram_mask, row_mask in ((is_in_attack, sample.is_attack), (~is_in_attack, ~sample.is_attack))
    )
    return np.log(attack_frequency / benign_frequency).astype(np.float32)


def get_unit_bytes(column_name: str) -> int:
    """Return the size of one position in this payload column: a token or a byte."""
    return 4 if column_name == TOKENS else 1


@compile_kernel
def _find_max_sum_spans(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the start and stop of each row's maximum subarray. It is empty if no sum is positive."""
    spans = np.zeros((len(offsets) - 1, 2), np.int64)
    for row in range(len(spans)):
        max_sum, running_sum, start = 0.0, 0.0, 0
        for index in range(offsets[row + 1] - offsets[row]):
            if running_sum <= 0:
                running_sum, start = 0.0, index
            running_sum += values[offsets[row] + index]
            if running_sum > max_sum:
                max_sum, spans[row, 0], spans[row, 1] = running_sum, start, index + 1
    return spans


def find_candidate_spans(
    vocabulary: Vocabulary, log_odds: np.ndarray, name: str, column: pa.Array
) -> np.ndarray:
    """Return spans of shape (3, rows, 2) in bytes or tokens: most like attacks, most unknown, and all."""
    byte_offsets = get_binary_buffers(column)[0].astype(np.int64)
    offsets = (byte_offsets - byte_offsets[0]) // get_unit_bytes(name)
    spec_indices = [index for index, spec in enumerate(vocabulary.specs) if spec.column == name]
    attack_scores, oov_scores = np.zeros((2, offsets[-1]), np.float32)
    attack_weights, oov_weights = np.zeros((2, len(log_odds) + 2), np.float32)
    attack_weights[: len(log_odds)], oov_weights[:] = log_odds, -1
    oov_weights[OOV_ID], oov_weights[NO_NGRAM_ID] = 1, 0
    for spec_index in spec_indices:
        ngram_ids = vocabulary.align_ngram_ids(spec_index, column)
        np.maximum(attack_scores, attack_weights[ngram_ids], out=attack_scores)
        oov_scores += oov_weights[ngram_ids]
    attack_spans = _find_max_sum_spans(attack_scores - _MIN_LOG_ODDS, offsets)
    complete_spans = np.c_[np.zeros(len(column), np.int64), np.diff(offsets)]
    return np.array([attack_spans, _find_max_sum_spans(oov_scores, offsets), complete_spans])


def remove_spans(column: pa.Array, spans: np.ndarray) -> pa.Array:
    """Return each payload without its span. `spans` has shape (rows, 2), in bytes."""
    offsets, data = get_binary_buffers(column)
    lengths = np.diff(offsets)
    run_lengths = np.c_[spans[:, 0], spans[:, 1] - spans[:, 0], lengths - spans[:, 1]]
    mask = np.repeat(np.tile([True, False, True], len(spans)), run_lengths.ravel())
    return build_binary_array(
        np.r_[0, np.cumsum(lengths - run_lengths[:, 1])], data[offsets[0] : offsets[-1]][mask]
    )
