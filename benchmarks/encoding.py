"""Fits an encoder on in-memory rows, without the dataset stage and its store."""

import pyarrow as pa

from idscore.api.dataset import NgramSettings
from idscore.features.encoder import Encoder, Feature
from idscore.features.labelled_examples import get_attack_mask
from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import NgramSpec, build_ngram_specs
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.records.schema import PAYLOADS, get_feature_names


def fit_encoder(rows: pa.RecordBatch, ngram_specs: list[NgramSpec], vocabulary_size: int) -> Encoder:
    """Fit an encoder on all feature columns and at most `vocabulary_size` n-grams."""
    is_attack, candidates = get_attack_mask(rows), {}
    for ngram_spec in ngram_specs:
        counter = NgramCounter(ngram_spec)
        counter.add(rows[ngram_spec.column], is_attack)
        candidates[ngram_spec] = counter.select_candidates(vocabulary_size)
    features = [Feature.fit(name, rows[name], ~is_attack) for name in get_feature_names(rows.schema)]
    return Encoder(features, Vocabulary.from_candidates(candidates, vocabulary_size))


def fit_default_encoder(rows: pa.RecordBatch) -> Encoder:
    """Fit an encoder with the default n-gram settings."""
    settings = NgramSettings()
    ngram_specs = [
        ngram_spec
        for name in PAYLOADS
        if name in rows.schema.names
        for ngram_spec in build_ngram_specs(name, settings)
    ]
    return fit_encoder(rows, ngram_specs, settings.vocabulary)
