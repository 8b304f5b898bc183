"""Selection of a dataset's n-grams. Each task counts one NgramSpec in a batch of files, in fixed memory."""

from functools import partial

import numpy as np
import pyarrow as pa

from idscore.artifacts.repository import Artifact
from idscore.engines.base import Engine, split_into_batches
from idscore.engines.shuffle import SCRATCH_DIRECTORY
from idscore.features.labelled_examples import get_attack_mask
from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.features.ngrams.vocabulary import NgramCandidates, Vocabulary
from idscore.features.splitting import CLEARED, TRAIN
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.schema import LABEL

CLEARED_NGRAMS = 16_384
MIN_FILES_PER_TASK = 16
"""A task's count table is transferred through the store, which costs as much as counting a few files."""
MAX_TASKS_PER_SPEC = 16


def _count_ngrams(draft: Artifact, spec: NgramSpec, file_names: list[str]) -> NgramCounter:
    counter = NgramCounter(spec)
    for name in file_names:
        rows = to_single_batch(draft.read_table(name, [spec.column, LABEL]))
        counter.add(rows[spec.column], get_attack_mask(rows))
    return counter


def _get_counts_url(draft: Artifact, spec: NgramSpec, file_names: list[str]) -> str:
    return draft.get_file_url(
        f"{SCRATCH_DIRECTORY}/{spec.column}-{spec.size}-{spec.alphabet}/{file_names[0]}"
    )


def _store_counts(draft: Artifact, task: tuple[NgramSpec, list[str]]) -> np.ndarray:
    """Write the n-gram counts of `task` (spec, file names) to the store, and return its rows per class."""
    counter = _count_ngrams(draft, *task)
    counts = np.ascontiguousarray(counter.counts)
    draft.storage.write(_get_counts_url(draft, *task), pa.compress(counts.data, "lz4", asbytes=True))
    return counter.class_row_counts


def _select_candidates(
    draft: Artifact,
    file_batches: list[list[str]],
    class_row_counts: list[np.ndarray],
    max_ngrams: int,
    spec: NgramSpec,
) -> NgramCandidates:
    """Count the first of `file_batches`, add the stored counts of the others, and select the best n-grams.

    `class_row_counts` has one element for each batch after the first.
    """
    counter = _count_ngrams(draft, spec, file_batches[0])
    counts = counter.counts
    for file_names, batch_row_counts in zip(file_batches[1:], class_row_counts, strict=True):
        url = _get_counts_url(draft, spec, file_names)
        data = pa.decompress(draft.storage.read(url), counts.nbytes, "lz4")
        counts += np.frombuffer(data, counts.dtype).reshape(counts.shape)
        counter.class_row_counts += batch_row_counts
    return counter.select_candidates(max_ngrams)


def _select_split_vocabulary(
    draft: Artifact, specs: list[NgramSpec], split: str, max_ngrams: int, engine: Engine
) -> Vocabulary:
    file_batches = split_into_batches(draft.list_files(f"{split}/"), MIN_FILES_PER_TASK, MAX_TASKS_PER_SPEC)
    tasks = [(spec, file_names) for spec in specs for file_names in file_batches[1:]]
    results = engine.map("Counting n-grams", partial(_store_counts, draft), tasks)
    class_row_counts = results[: len(file_batches) - 1]  # They are the same for every spec.
    step = partial(_select_candidates, draft, file_batches, class_row_counts, max_ngrams)
    candidates = engine.map("Choosing n-grams", step, specs)
    return Vocabulary.from_candidates(dict(zip(specs, candidates, strict=True)), max_ngrams)


def _extend_vocabulary(base: Vocabulary, extension: Vocabulary) -> Vocabulary:
    """Return `base` followed by the n-grams of `extension` that it lacks."""
    base_ids, extension_ids = (
        vocabulary.spec_indices.astype(np.int64) << 32 | vocabulary.keys for vocabulary in (base, extension)
    )
    is_new = ~np.isin(extension_ids, base_ids)
    return Vocabulary(
        base.specs,
        np.r_[base.spec_indices, extension.spec_indices[is_new]],
        np.r_[base.keys, extension.keys[is_new]],
        np.r_[base.gain, extension.gain[is_new]],
    )


def select_vocabulary(draft: Artifact, specs: list[NgramSpec], max_ngrams: int, engine: Engine) -> Vocabulary:
    """Select up to `max_ngrams` n-grams from the training rows, plus CLEARED_NGRAMS from the cleared rows."""
    vocabulary = _select_split_vocabulary(draft, specs, TRAIN, max_ngrams, engine)
    if draft.list_files(f"{CLEARED}/"):
        # N-grams of cleared rows are too rare to be selected, and would alert as out-of-vocabulary.
        cleared_vocabulary = _select_split_vocabulary(draft, specs, CLEARED, CLEARED_NGRAMS, engine)
        vocabulary = _extend_vocabulary(vocabulary, cleared_vocabulary)
    return vocabulary
