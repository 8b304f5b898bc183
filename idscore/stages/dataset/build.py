"""The IDSDataset stage: read, label, deduplicate and split the records, then fit the encoder."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from idscore.api.dataset import DatasetSpec
from idscore.api.sources import ReaderSettings
from idscore.api.stage_request import DatasetSummary, truncate_warnings
from idscore.artifacts.repository import (
    Artifact,
    ArtifactFile,
    ArtifactRepository,
    BuildAttempt,
    compute_checksum,
    to_parquet,
)
from idscore.engines.base import Engine
from idscore.engines.shuffle import SCRATCH_DIRECTORY, SpillFile, plan_shards, read_partitions
from idscore.enrichment.host_windows import HOST_COLUMNS
from idscore.errors import InputError
from idscore.features import splitting
from idscore.features.deduplication import KEY_COLUMN, MIN_WEIGHT_COLUMN, deduplicate_rows
from idscore.features.encoder import Encoder, Feature
from idscore.features.labelled_examples import count_labels, get_attack_mask
from idscore.features.leakage_check import check_label_leakage
from idscore.features.ngrams.ngram_spec import build_ngram_specs
from idscore.features.splitting import SPLITS, TRAIN, DatasetSplitter
from idscore.feedback.relabelling import VerdictWeights, read_verdict_records
from idscore.feedback.rules import DatasetFeedback, load_feedback
from idscore.records.arrow_conversion import to_single_batch
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import BENIGN, LABEL, PAYLOADS
from idscore.records.storage_schema import ColumnTypes, get_model_columns
from idscore.stages.dataset.partition_reader import read_training_sample
from idscore.stages.dataset.partitioning import PartitionResult
from idscore.stages.dataset.sources import fingerprint_sources, list_streams, partition_sources
from idscore.stages.dataset.vocabulary import select_vocabulary

SAMPLE_ROWS = 200_000
MIN_BENIGN_ROWS = 20
MAX_CLASSES = 256


def build_dataset(spec: DatasetSpec, repository: ArtifactRepository, engine: Engine) -> Artifact:
    """Return the dataset artifact for `spec`, and build it unless `repository` already has it."""
    streams = list_streams(spec, repository)
    inputs = fingerprint_sources(spec, streams, repository.storage)
    feedback = load_feedback(spec, repository, engine)
    attempt = scratch_attempt = repository.start_attempt("datasets", spec.get_identity_fields(), inputs)
    if not feedback and (completed := attempt.find_completed_artifact()):
        return completed
    try:
        results, columns, statistics, is_assumed_benign = partition_sources(
            scratch_attempt, spec, streams, feedback, engine
        )
        verdict_weights, feedback_effect = None, dict[str, Any]()
        if feedback:
            verdict_weights, feedback_effect = _add_verdict_records(
                scratch_attempt, spec, feedback, columns, results, statistics
            )
            # New cases arrive continuously, so the artifact id depends only on their effect on the rows.
            inputs = [*inputs, feedback_effect] if feedback_effect else inputs
            attempt = repository.start_attempt("datasets", spec.get_identity_fields(), inputs)
            if completed := attempt.find_completed_artifact():
                return completed
        sketch = splitting.merge_sketches([result.sketch for result in results])
        _validate_labels(sketch, statistics.record_count)
        record_counts = sum((result.label_counts for result in results), Counter[str]())
        splitter = _fit_splitter(spec, sketch, columns, record_counts[BENIGN])
        spills = [spill for result in results for spill in result.spills]
        write_shard = partial(_write_shard, attempt, spills, splitter, verdict_weights)
        shards = engine.map("Deduplicating", write_shard, plan_shards(spills))
    finally:
        delete_scratch_files(scratch_attempt)

    files = [file for shard in shards for file in shard.files]
    row_counts = {
        split: sum((shard.row_counts[split] for shard in shards), Counter[str]()) for split in SPLITS
    }
    for split in SPLITS:
        if not row_counts[split][BENIGN]:
            raise InputError(
                f"the {split} split has no benign row, expected at least one; add benign traffic"
            )
    encoder, warnings = _fit_encoder(attempt, files, spec, get_model_columns(columns), engine)
    statistics.warnings += warnings
    distinct_counts = sum(row_counts.values(), Counter[str]())
    summary = DatasetSummary(
        records=statistics.record_count,
        rows=distinct_counts.total(),
        attacks=distinct_counts.total() - distinct_counts[BENIGN],
        dropped=statistics.record_count - record_counts.total(),
        features=len(encoder.features),
        ngrams=len(encoder.vocabulary),
        warnings=truncate_warnings(statistics.warnings),
    )
    details = {
        "classes": [BENIGN, *sorted(set(row_counts[TRAIN]) - {BENIGN})],
        "assumedBenign": is_assumed_benign,
        "rows": row_counts,
        "records": record_counts,
        "splitByTime": splitter.by_time,
        "reading": _build_reader_settings(spec, encoder).to_json_dict(),
        "tally": statistics.to_dict(),
    }
    if feedback_effect.get("cleared") or feedback_effect.get("confirmed"):
        details["feedback"] = feedback_effect
    return attempt.commit(files + attempt.write_files(encoder.dump()), summary.to_json_dict(), details)


def delete_scratch_files(attempt: BuildAttempt) -> None:
    """Delete the files in the scratch directory of `attempt`."""
    for entry in attempt.storage.list(attempt.get_file_url(SCRATCH_DIRECTORY)):
        attempt.storage.delete(entry.url)


def _add_verdict_records(
    attempt: BuildAttempt,
    spec: DatasetSpec,
    feedback: DatasetFeedback,
    columns: ColumnTypes,
    results: list[PartitionResult],
    statistics: ReadStatistics,
) -> tuple[VerdictWeights | None, dict[str, Any]]:
    """Append the verdicts' records to `results` as an additional source, and update `statistics`.

    Return the records' weights and a description of the feedback's effect, which is empty if it had none.
    """
    verdict_statistics = ReadStatistics(warnings=list(feedback.warnings))
    verdict_result, weights = PartitionResult(verdict_statistics), None
    if records := read_verdict_records(attempt.storage, feedback, columns, spec.seed, verdict_statistics):
        rows, weights = records
        verdict_result.spill_rows(attempt, "verdicts", len(spec.sources), rows, spec.seed)
        verdict_result.change_digest = compute_checksum(weights.keys.tobytes() + weights.weights.tobytes())
    results.append(verdict_result)
    statistics.warnings[:0] = verdict_statistics.warnings
    statistics.merge(verdict_statistics)
    if not (verdict_statistics.warnings or any(result.change_digest for result in results)):
        return weights, {}
    return weights, feedback.counts | {
        "relabelled": sum(result.relabelled_count for result in results),
        "added": verdict_result.label_counts.total(),
        "changes": [result.change_digest for result in results],
        "warnings": verdict_statistics.warnings,
    }


def _validate_labels(sketch: splitting.Sketch, record_count: int) -> None:
    """Raise InputError if `sketch` has fewer than MIN_BENIGN_ROWS benign rows or over MAX_CLASSES labels."""
    labels = sorted({label for _, label in sketch})
    benign_count = sum(len(rows) for (_, label), rows in sketch.items() if label == BENIGN)
    if benign_count < MIN_BENIGN_ROWS:
        advice = "Add normal traffic" if benign_count else f"Label normal traffic, as in {BENIGN}=PATH"
        raise InputError(
            f"training needs at least {MIN_BENIGN_ROWS} distinct records labelled '{BENIGN}', and found "
            f"{benign_count} among {record_count:,}; the labels are: {', '.join(labels[:20])}. {advice}"
        )
    if len(labels) > MAX_CLASSES:
        raise InputError(f"the sources have {len(labels):,} different labels, expected at most {MAX_CLASSES}")


def _fit_splitter(
    spec: DatasetSpec, sketch: splitting.Sketch, columns: ColumnTypes, benign_record_count: int
) -> DatasetSplitter:
    by_time = spec.split.method == "time" and "start" in columns
    explicit_splits = {index: str(source.split) for index, source in enumerate(spec.sources) if source.split}
    explicit_splits[len(spec.sources)] = TRAIN  # The source index of the verdicts' records.
    return DatasetSplitter.fit(sketch, spec.split, by_time, benign_record_count, explicit_splits)


@dataclass(frozen=True)
class _WrittenShard:
    files: list[ArtifactFile]
    row_counts: dict[str, Counter[str]]
    """Distinct rows by split and label."""


def _write_shard(
    attempt: BuildAttempt,
    spills: list[SpillFile],
    splitter: DatasetSplitter,
    verdict_weights: VerdictWeights | None,
    buckets: range,
) -> _WrittenShard:
    """Deduplicate the rows in `buckets`, and write one Parquet file for each partition and split."""
    shard = _WrittenShard([], {split: Counter() for split in SPLITS})
    for name, table in read_partitions(attempt.storage, spills, buckets, KEY_COLUMN):
        distinct_rows = deduplicate_rows(table)
        if verdict_weights:
            min_weights = pa.array(verdict_weights.get_min_weights(distinct_rows))
            distinct_rows = distinct_rows.append_column(MIN_WEIGHT_COLUMN, min_weights)
        for split, rows in splitter.split(distinct_rows).items():
            shard.files.append(attempt.write(f"{split}/part-{name}.parquet", to_parquet(pa.table(rows))))
            shard.row_counts.setdefault(split, Counter()).update(count_labels(rows))
    return shard


def _fit_features(draft: Artifact, feature_names: list[str]) -> tuple[list[Feature], list[str]]:
    """Return the features fitted on a training sample, and warnings about label leakage."""
    sample = to_single_batch(read_training_sample(draft, SAMPLE_ROWS, [*feature_names, LABEL]))
    is_benign = ~get_attack_mask(sample)
    features = [Feature.fit(name, sample[name], is_benign) for name in feature_names]
    return features, check_label_leakage(features, sample, is_benign)


def _fit_encoder(
    attempt: BuildAttempt, files: list[ArtifactFile], spec: DatasetSpec, columns: list[str], engine: Engine
) -> tuple[Encoder, list[str]]:
    """Return the encoder for `columns`, fitted on the training split of `files`, and its warnings."""
    draft = attempt.create_draft(files)
    ngram_specs = [
        ngram_spec
        for name in columns
        if name in PAYLOADS
        for ngram_spec in build_ngram_specs(name, spec.ngrams)
    ]
    feature_names = [name for name in columns if name not in PAYLOADS]
    ((features, warnings),) = engine.map("Fitting features", partial(_fit_features, draft), [feature_names])
    try:
        vocabulary = select_vocabulary(draft, ngram_specs, spec.ngrams.vocabulary, engine)
    finally:
        delete_scratch_files(attempt)
    return Encoder(features, vocabulary), warnings


def _build_reader_settings(spec: DatasetSpec, encoder: Encoder) -> ReaderSettings:
    """Return the settings with which a detector reads its input into the columns of `encoder`."""
    settings = ReaderSettings(**{name: getattr(spec, name) for name in ReaderSettings.model_fields})
    has_host_windows = any(name in HOST_COLUMNS for name in encoder.columns)
    categorical_columns = [feature.name for feature in encoder.features if feature.categories is not None]
    return settings.model_copy(update={"host_windows": has_host_windows, "categories": categorical_columns})
