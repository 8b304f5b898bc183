"""Selection and scoring of the rows that neither the serving model nor the new model trained on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from idscore.artifacts.repository import Artifact
from idscore.detection.bundle import Bundle
from idscore.features.deduplication import compute_row_keys
from idscore.features.labelled_examples import get_attack_mask
from idscore.features.splitting import HOLDOUT, SPLITS, TRAIN
from idscore.records.arrow_conversion import (
    from_column_dict,
    get_validity_mask,
    to_column_dict,
    to_single_batch,
)
from idscore.records.labels import ATTACK
from idscore.records.schema import BENIGN, FLOW_PAYLOADS, LABEL
from idscore.stages.dataset.partition_reader import read_split

MAX_HOLDOUT_ROWS = 500_000
"""Limit on each dataset's held-out rows. Rows are stored in random order, so a prefix is unbiased."""
FAMILY_SAMPLE_ROWS = 200
_BATCH_ROWS = 32_768
_FLOW_KEY_COLUMNS = ("src_ip", "src_port", "dst_ip", "start")
_BENIGN_FLAG, _ATTACK_FLAG = 1, 2


@dataclass(frozen=True)
class GateModel:
    """A detector's bundle, with its dataset and the target rate of its threshold."""

    bundle: Bundle
    dataset: Artifact | None
    """None if the dataset is missing from the store, or incomplete."""
    false_positive_rate: float

    @cached_property
    def input_types(self) -> dict[str, str]:
        """The type of each input column: "numeric", "categorical" or "payload"."""
        encoder = self.bundle.scorer.encoder
        feature_types = {
            feature.name: "numeric" if feature.categories is None else "categorical"
            for feature in encoder.features
        }
        return feature_types | dict.fromkeys(encoder.vocabulary.columns, "payload")

    def list_missing_inputs(self, other: GateModel) -> list[str]:
        """Return the inputs that `other` requires and this model's dataset rows lack."""
        missing_names = [
            name for name, input_type in other.input_types.items() if self.input_types.get(name) != input_type
        ]
        stored_bytes, required_bytes = (
            model.bundle.reader_settings.flows.payload_bytes for model in (self, other)
        )
        if not missing_names and stored_bytes < required_bytes and other.input_types.keys() & FLOW_PAYLOADS:
            return [f"payload past {stored_bytes} bytes"]
        return missing_names

    def score_rows(self, rows: pa.RecordBatch) -> np.ndarray:
        """Return the score of each of `rows`, with payloads truncated to this model's payloadBytes."""
        return self.bundle.score(_truncate_payloads(rows, [self])).score


def _truncate_payloads(rows: pa.RecordBatch, models: Iterable[GateModel]) -> pa.RecordBatch:
    """Return `rows` with flow payloads truncated to the smallest payloadBytes of `models`."""
    columns = to_column_dict(rows)
    max_bytes = min(model.bundle.reader_settings.flows.payload_bytes for model in models)
    payloads = {name: pc.binary_slice(columns[name], 0, max_bytes) for name in columns.keys() & FLOW_PAYLOADS}
    return from_column_dict(columns | payloads)


def read_split_batches(dataset: Artifact, split: str) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `split` in batches of at most _BATCH_ROWS."""
    for rows in map(to_single_batch, read_split(dataset, split)):
        yield from (rows.slice(start, _BATCH_ROWS) for start in range(0, len(rows), _BATCH_ROWS))


@dataclass(frozen=True)
class PairedScores:
    """The labels of the compared rows and both models' scores. Every array has shape (rows,)."""

    labels: np.ndarray
    serving: np.ndarray
    new: np.ndarray
    is_recent: np.ndarray
    """True for rows that only the new dataset contains, if the serving dataset's rows are compared too."""


class SharedHoldout:
    """The held-out rows of two models' datasets, excluding the rows that either model trained on.

    `serving_dataset` and `new_dataset` are None unless both models can read that dataset's rows.
    """

    def __init__(self, serving: GateModel, new: GateModel) -> None:
        self._serving, self._new = serving, new
        self._common_columns = [
            name
            for name, input_type in new.input_types.items()
            if serving.input_types.get(name) == input_type
        ]
        self.serving_dataset = None if serving.list_missing_inputs(new) else serving.dataset
        self.new_dataset = None if new.list_missing_inputs(serving) else new.dataset

    def _compute_keys(self, rows: pa.RecordBatch) -> np.ndarray:
        """Return a hash of each row's common inputs and a hash of its flow identifiers, of shape (rows, 2).

        Two rows match if either hash is equal, because different timeouts or preceding flows change a flow's
        features. Stored keys cannot be used, because they depend on a dataset's seed and columns.
        """
        truncated_rows = _truncate_payloads(rows, [self._serving, self._new])
        value_keys = compute_row_keys(truncated_rows, self._common_columns, 0)
        if not set(_FLOW_KEY_COLUMNS) <= set(rows.schema.names):
            return np.c_[value_keys, value_keys]
        names = [*_FLOW_KEY_COLUMNS, *{"dst_port"}.intersection(self._common_columns)]
        identifiers = {name: rows[name] for name in names} | {"start": rows["start"].cast(pa.int64())}
        identifier_strings = from_column_dict({name: identifiers[name].cast(pa.string()) for name in names})
        flow_keys = compute_row_keys(identifier_strings, names, 0)
        has_flow_key = np.all([get_validity_mask(rows[name]) for name in _FLOW_KEY_COLUMNS], axis=0)
        return np.c_[value_keys, np.where(has_flow_key, flow_keys, value_keys)]

    def _look_up_keys(self, keys: np.ndarray, dataset: Artifact) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row of `keys`, whether the model of `dataset` trained on it, and its label flags.

        The flags combine _BENIGN_FLAG and _ATTACK_FLAG, and are 0 for a row that is not in `dataset`.
        """
        unique_keys, inverse_indices = np.unique(keys.ravel(), return_inverse=True)
        is_trained, flags = np.zeros(len(unique_keys), bool), np.zeros(len(unique_keys), np.int8)
        # Frequent rows are copies of training rows, so SPLITS covers all rows.
        for split in SPLITS if len(unique_keys) else ():
            for rows in read_split_batches(dataset, split):
                row_keys, is_attack = self._compute_keys(rows), get_attack_mask(rows)[:, None]
                indices = np.searchsorted(unique_keys, row_keys).clip(max=len(unique_keys) - 1)
                is_match = unique_keys[indices] == row_keys
                is_trained[indices[is_match]] |= split != HOLDOUT
                flags[indices[is_match & is_attack]] |= _ATTACK_FLAG
                flags[indices[is_match & ~is_attack]] |= _BENIGN_FLAG
        inverse_indices = inverse_indices.reshape(keys.shape)
        row_flags = np.bitwise_or.reduce(flags[inverse_indices], axis=1)
        return np.asarray(is_trained[inverse_indices].any(axis=1)), row_flags

    def _score_holdout(self, dataset: Artifact) -> list[np.ndarray]:
        """Return [keys, labels, serving scores, new scores] of the held-out rows, which are streamed."""
        batch_results, remaining_count = [], MAX_HOLDOUT_ROWS
        for rows in read_split_batches(dataset, HOLDOUT):
            labels = rows[LABEL].to_numpy(zero_copy_only=False)
            batch_results.append(
                (self._compute_keys(rows), labels, self._serving.score_rows(rows), self._new.score_rows(rows))
            )
            remaining_count -= len(rows)
            if remaining_count <= 0:
                break
        return list(map(np.concatenate, zip(*batch_results, strict=True)))

    def score(self) -> PairedScores:
        """Score the shared rows with both models. `serving_dataset` or `new_dataset` must be set."""
        dataset_results = []
        if self.new_dataset:
            keys, *columns = self._score_holdout(self.new_dataset)
            is_trained, flags = np.zeros(len(keys), bool), np.zeros(len(keys), np.int8)
            if self._serving.dataset:
                is_trained, flags = self._look_up_keys(keys, self._serving.dataset)
            is_recent = (flags == 0) & (self.serving_dataset is not None)
            dataset_results.append([column[~is_trained] for column in (*columns, is_recent)])
        if self.serving_dataset and self._new.dataset:
            keys, labels, *scores = self._score_holdout(self.serving_dataset)
            is_trained, flags = self._look_up_keys(keys, self._new.dataset)
            # The new dataset's label takes precedence.
            labels[flags == _BENIGN_FLAG] = BENIGN
            labels[(flags == _ATTACK_FLAG) & (labels == BENIGN)] = ATTACK
            # If the new dataset's rows were scored, they already include the rows that are in both datasets.
            is_selected = flags == 0 if self.new_dataset else ~is_trained
            is_recent = np.zeros(len(keys), bool)
            dataset_results.append([column[is_selected] for column in (labels, *scores, is_recent)])
        return PairedScores(*map(np.concatenate, zip(*dataset_results, strict=True)))

    def find_families_relabelled_benign(self, min_rows: int) -> list[str]:
        """Return the serving model's attack families that the new dataset labels mostly benign.

        Of a sample of a family's training rows, more than half and at least `min_rows` must be relabelled.
        """
        if not (self._serving.dataset and self._new.dataset):
            return []
        keys, families, sample_sizes = [np.zeros((0, 2), np.uint64)], [], Counter[str]()
        for rows in read_split_batches(self._serving.dataset, TRAIN):
            labels = rows[LABEL].dictionary_encode()
            for code, family in enumerate(labels.dictionary.to_pylist()):
                remaining_count = FAMILY_SAMPLE_ROWS - sample_sizes[family]
                if family != BENIGN and remaining_count > 0:
                    indices = np.flatnonzero(labels.indices.to_numpy() == code)[:remaining_count]
                    keys.append(self._compute_keys(rows.take(indices)))
                    families += [family] * len(indices)
                    sample_sizes[family] += len(indices)
        _, flags = self._look_up_keys(np.concatenate(keys), self._new.dataset)
        benign_counts = Counter(
            family for family, flag in zip(families, flags, strict=True) if flag == _BENIGN_FLAG
        )
        return sorted(
            family
            for family, benign_count in benign_counts.items()
            if benign_count >= min_rows and 2 * benign_count > sample_sizes[family]
        )
