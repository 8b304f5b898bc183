"""Finds the features and payload spans whose replacement or removal lowers a record's score the most.

Each trial scores the record again, so only the features furthest from their benign medians are tried.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from idscore.alerts.findings import Evidence
from idscore.api.model import ROOT
from idscore.detection.evidence import payload_spans
from idscore.detection.evidence.types import CombinationEvidence, FeatureEvidence, SpanEvidence
from idscore.detection.scorer import Scorer
from idscore.features.encoder import EncodedRows
from idscore.features.ngrams.bags import NgramBags
from idscore.ingest.host.trace_batching import CALL_COUNT
from idscore.records.arrow_conversion import from_numpy

MAX_EVIDENCE_ITEMS = 3
MAX_TRIED_FEATURES = 8
MIN_RELATIVE_WEIGHT = 0.1
"""Evidence with less than this fraction of the highest weight is omitted."""
IN_RANGE_FACTOR = 0.25
"""Scales the weight of a value inside its normal range, which is less useful to an analyst."""
SIGNIFICANT_FRACTION = 0.25
"""The fraction of the largest decrease in score that another candidate must reach to be considered."""
DECISIVE_DECREASE = 1.0
"""If removing a span lowers the score by this much, no other span is tried."""
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Explainer:
    """Explains scores by ablation, with the root model and novelty."""

    scorer: Scorer
    ngram_log_odds: np.ndarray

    def find_evidence(self, batch: pa.RecordBatch) -> list[list[Evidence]]:
        """Return 1 to MAX_EVIDENCE_ITEMS items for each record, the strongest first."""
        blocks = (batch[start : start + _BLOCK_ROWS] for start in range(0, len(batch), _BLOCK_ROWS))
        return [evidence for block in blocks for evidence in self._explain_block(block)]

    def _explain_block(self, batch: pa.RecordBatch) -> list[list[Evidence]]:
        encoder = self.scorer.encoder
        rows, payload_columns = encoder.encode(batch), encoder.vocabulary.columns
        scores = self._score_rows(rows)
        payload_results = [self._weigh_payload(batch, name, scores) for name in payload_columns]
        payload_weights = [weights for weights, _ in payload_results]
        min_weights = SIGNIFICANT_FRACTION * np.max([np.zeros(len(rows)), *payload_weights], axis=0)
        # Rounded, so that floating-point noise does not determine the order.
        weights = np.column_stack([self._weigh_features(rows, scores, min_weights), *payload_weights]).round(
            3
        )
        is_trace = CALL_COUNT in batch.schema.names

        def build_evidence(row: int, column_index: int) -> Evidence:
            if (payload_index := column_index - len(encoder.features)) >= 0:
                name, (start, stop) = (
                    payload_columns[payload_index],
                    payload_results[payload_index][1][row].tolist(),
                )
                return SpanEvidence(name, batch[name][row].as_py(), start, stop, is_trace)
            feature = encoder.features[column_index]
            category = batch[feature.name][row].as_py() if feature.categories else None
            return FeatureEvidence(feature, float(rows.values[column_index, row]), category)

        ranking = np.argsort(-weights, axis=1, kind="stable")[:, :MAX_EVIDENCE_ITEMS].tolist()
        counts = (weights > MIN_RELATIVE_WEIGHT * weights.max(axis=1, initial=0, keepdims=True)).sum(axis=1)
        return [
            [build_evidence(row, column_index) for column_index in ranking[row][:evidence_count]]
            or [CombinationEvidence()]
            for row, evidence_count in enumerate(counts)
        ]

    def _score_rows(self, rows: EncodedRows) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        return self.scorer.apply_novelty(rows, self.scorer.models[ROOT].predict_logits(rows))

    def _weigh_features(self, rows: EncodedRows, scores: np.ndarray, min_weights: np.ndarray) -> np.ndarray:
        """Return weights of shape (rows, features).

        A row's features are tried singly only if replacing all of them lowers its score by its `min_weights`.
        """
        encoder, values = self.scorer.encoder, rows.values.T
        percentiles = [feature.benign_percentiles or [np.nan] * 3 for feature in encoder.features]
        low, median, high = np.array(percentiles, np.float32).reshape(-1, 3).T
        is_outside = ~((low <= values) & (values <= high))
        median_positions = encoder.encode_values(
            np.nan_to_num(median)[:, None], NgramBags.create_empty(1)
        ).positions
        distances = np.abs(rows.positions - median_positions) / np.maximum(encoder.level_counts - 1, 1)
        distances = np.where(encoder.is_category, 1, distances) + is_outside
        distances[(values == median) | np.isnan(median)] = -1
        furthest = np.argsort(-distances, axis=1, kind="stable")[:, :MAX_TRIED_FEATURES]
        is_tried = np.zeros(values.shape, bool)
        np.put_along_axis(is_tried, furthest, np.take_along_axis(distances, furthest, axis=1) >= 0, axis=1)

        def measure_decrease(row_indices: np.ndarray, is_replaced: np.ndarray) -> np.ndarray:
            trial_rows = rows.take(row_indices)
            np.copyto(trial_rows.values.T, median, where=is_replaced)
            np.copyto(trial_rows.positions, median_positions, where=is_replaced)
            return scores[row_indices] - self._score_rows(trial_rows)

        span_rows = np.flatnonzero(min_weights >= SIGNIFICANT_FRACTION * DECISIVE_DECREASE)
        is_tried[span_rows[measure_decrease(span_rows, is_tried[span_rows]) < min_weights[span_rows]]] = False
        weights, (row_indices, feature_indices) = np.zeros(values.shape), np.nonzero(is_tried)
        is_replaced = feature_indices[:, None] == np.arange(len(median))
        weights[row_indices, feature_indices] = measure_decrease(row_indices, is_replaced)
        return weights * np.where(is_outside, 1, IN_RANGE_FACTOR)

    def _weigh_payload(
        self, batch: pa.RecordBatch, name: str, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weight, and its first candidate span that reaches SIGNIFICANT_FRACTION of it."""
        encoder, unit_bytes = self.scorer.encoder, payload_spans.get_unit_bytes(name)
        candidates = payload_spans.find_candidate_spans(
            encoder.vocabulary, self.ngram_log_odds, name, batch[name]
        )
        decreases = np.zeros(candidates.shape[:2])
        for spans, decrease in zip(candidates, decreases, strict=True):
            rows = np.flatnonzero((spans[:, 1] > spans[:, 0]) & (decreases.max(axis=0) < DECISIVE_DECREASE))
            if len(rows):
                trial = batch.select(encoder.columns).take(from_numpy(rows))
                payloads = payload_spans.remove_spans(trial[name], spans[rows] * unit_bytes)
                trial = trial.set_column(trial.schema.get_field_index(name), name, payloads)
                decrease[rows] = scores[rows] - self._score_rows(encoder.encode(trial))
        weights = decreases.max(axis=0)
        selected = (decreases >= SIGNIFICANT_FRACTION * weights).argmax(axis=0)
        return weights, candidates[selected, np.arange(len(batch))]
