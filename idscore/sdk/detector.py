"""The public Python API, which the `idscore` package exports."""

import json
import logging
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, overload

import pyarrow as pa
from pydantic import ValidationError

from idscore.api.sources import ReaderSettings
from idscore.artifacts.repository import Artifact, to_parquet
from idscore.detection.score_rows import EMPTY_SCORE_SCHEMA, build_score_batch
from idscore.errors import InputError, InputWarning
from idscore.ingest.sources.file_chunks import iter_chunks
from idscore.ingest.sources.listing import InMemoryTable, resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.sdk import operations
from idscore.sdk.inputs import (
    InputData,
    LabelledData,
    PathInput,
    _DataFrame,
    convert_labelled_inputs,
    convert_path_to_url,
    convert_unlabelled_inputs,
    is_dataframe,
)
from idscore.storage.router import Storage, canonicalize_url

log = logging.getLogger("idscore")
_training_lock = threading.Lock()
_VARIABLES_SET_ON_IMPORT = {"KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "TORCHINDUCTOR_CACHE_DIR"}
"""Variables that scikit-learn and torch set on import. The caller's subprocesses must not inherit them."""


def _report_read_statistics(statistics: ReadStatistics, stack_level: int = 3) -> None:
    """Log `statistics`, and issue each of its warnings as an InputWarning at `stack_level`."""
    log.info("read %d records; not used: %s", statistics.record_count, dict(statistics.skipped) or "nothing")
    for warning in statistics.warnings:
        warnings.warn(warning, InputWarning, stacklevel=stack_level)


def _read_and_transform(
    data: InputData,
    reader_settings: ReaderSettings,
    transform: Callable[[pa.RecordBatch], pa.RecordBatch],
    empty_schema: pa.Schema,
) -> Any:
    """Read `data`, apply `transform` to each batch, and concatenate the results.

    Return a DataFrame if `data` is one, otherwise an Arrow table. Without records, the result has
    `empty_schema`.
    """
    storage, statistics = Storage.from_environment(), ReadStatistics()
    batches = read_batches(
        storage, resolve_inputs(storage, convert_unlabelled_inputs(data)), reader_settings, statistics
    )
    tables = [pa.Table.from_batches([transform(batch)]) for batch in batches] or [empty_schema.empty_table()]
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"the inputs have different column types; pass them separately: {error}") from error
    if not statistics.packet_count:
        statistics.warnings += [
            f"Not used: {count:,} {reason}" for reason, count in statistics.skipped.items()
        ]
    _report_read_statistics(statistics, 4)
    if not is_dataframe(data):
        return table
    frame = table.to_pandas()
    return frame.set_axis(data.index) if len(frame) == len(data.index) else frame


@dataclass(frozen=True)
class _InMemoryArtifact(Artifact):
    """An artifact whose files are in memory, so that it remains readable after its storage is deleted."""

    contents: dict[str, bytes] = field(default_factory=dict)

    def read(self, name: str) -> bytes:
        return self.contents[name]


class Detector:
    """A trained detector, returned by `train` or `load`. It is immutable, so threads can share it."""

    def __init__(self, artifact: Artifact) -> None:
        from idscore.detection.bundle import Bundle

        contents = {name: artifact.read(name) for name in artifact.list_files()}
        self._artifact = _InMemoryArtifact(
            artifact.storage, artifact.url, artifact.manifest, contents=contents
        )
        self._bundle = Bundle.load(self._artifact.read)

    @property
    def classes(self) -> list[str]:
        """The class names: 'benign', then the attack families in the training data."""
        return list(self._bundle.classes)

    @property
    def threshold(self) -> float:
        """The score above which a record alerts."""
        return self._bundle.threshold

    @property
    def version(self) -> str:
        """A hash of the detector's content, which alerts report as `model`."""
        return self._bundle.version

    def __repr__(self) -> str:
        return f"<Detector {self.version} of {', '.join(self.classes)}>"

    def save(self, path: PathInput) -> None:
        """Write the detector and report.html to the directory or URL `path`, for `load` and the commands."""
        self._artifact.export(Storage.from_environment(), convert_path_to_url(path))

    @overload
    def score[Frame: _DataFrame](self, data: Frame) -> Frame: ...
    @overload
    def score(self, data: InputData) -> pa.Table: ...
    def score(self, data: Any) -> Any:
        """Return a row per record of `data`: `score`, `alert`, `family`, `cluster` and identifying columns.

        The result is an Arrow table or, if `data` is a DataFrame, a DataFrame with the same index.
        """
        bundle = self._bundle
        return _read_and_transform(
            data,
            bundle.reader_settings,
            lambda batch: build_score_batch(bundle, batch),
            EMPTY_SCORE_SCHEMA,
        )

    def detect(
        self, data: InputData, *, window: int | None = None, stream: str | None = None
    ) -> list[dict[str, Any]]:
        """Return the incidents in `data` as Suricata EVE alerts.

        `window` is the seconds of traffic in one incident. `stream` names the input in alerts and their ids.
        """
        from idscore.alerts.formats.eve import format_incident
        from idscore.api.manifests import format_validation_error
        from idscore.api.serving import ServingSettings
        from idscore.detection.stream_detector import StreamDetector

        try:
            serving = ServingSettings() if window is None else ServingSettings(incident_window=window)
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from error
        storage, bundle = Storage.from_environment(), self._bundle
        entries = resolve_inputs(
            storage,
            [
                canonicalize_url(item) if isinstance(item, str) else item
                for item in convert_unlabelled_inputs(data)
            ],
        )
        stream_name = stream or operations.derive_stream_name(entries)
        detector = StreamDetector(bundle, storage, stream_name, serving, bundle.reader_settings)
        incident_batches = [
            batch for chunk in iter_chunks(storage, entries) for batch in detector.read(chunk)
        ]
        incident_batches += detector.finish()
        _report_read_statistics(detector.statistics)
        return [json.loads(format_incident(incident)) for batch in incident_batches for incident in batch]

    def evaluate(self, data: LabelledData) -> dict[str, Any]:
        """Return the metrics of `idscore evaluate --json` for labelled `data` unseen in training."""
        from idscore.sdk.evaluation import build_evaluation_json, evaluate_batches, read_labelled_batches

        statistics = ReadStatistics()
        batches = read_labelled_batches(
            Storage.from_environment(),
            convert_labelled_inputs(data),
            self._bundle.reader_settings,
            statistics,
        )
        metrics = evaluate_batches(self._bundle, (batch for _, batch in batches))
        _report_read_statistics(statistics)
        if not metrics:
            raise InputError("no record has a label. Pass {label: data}, or tables with a label column")
        return build_evaluation_json(self._bundle, statistics, metrics)


def load(path: PathInput) -> Detector:
    """Load the detector from the directory or URL `path`."""
    from idscore.detection.bundle import open_detector_artifact

    return Detector(open_detector_artifact(Storage.from_environment(), convert_path_to_url(path)))


@overload
def flows[Frame: _DataFrame](data: Frame) -> Frame: ...
@overload
def flows(data: InputData) -> pa.Table: ...
def flows(data: Any) -> Any:
    """Run only the flow meter. Return a row per flow: a DataFrame if `data` is one, else an Arrow table."""
    return _read_and_transform(
        data, ReaderSettings(), operations.to_flow_output, operations.build_flow_output_schema()
    )


@contextmanager
def _isolate_training() -> Iterator[None]:
    """Run one training at a time, then restore torch's thread count and the environment.

    Training uses every core, and sets torch's thread count for the entire process.
    """
    with _training_lock:
        unset_variables = _VARIABLES_SET_ON_IMPORT - set(os.environ)
        import torch

        thread_count = torch.get_num_threads()
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
            for name in unset_variables:
                os.environ.pop(name, None)


@contextmanager
def _write_tables_to_files(
    inputs: Iterable[tuple[str | None, str | InMemoryTable]],
) -> Iterator[list[tuple[str | None, str]]]:
    """Yield `inputs` with in-memory tables replaced by temporary Parquet files: stages read only URLs."""
    with tempfile.TemporaryDirectory(prefix="idscore-") as directory:

        def write_parquet_file(input_table: InMemoryTable) -> str:
            try:
                Storage().write(
                    path := os.path.join(directory, input_table.url), to_parquet(input_table.table)
                )
            except pa.ArrowException as error:
                raise InputError(f"{input_table.url}: {error}") from error
            return path

        yield [(label, item if isinstance(item, str) else write_parquet_file(item)) for label, item in inputs]


def train(
    data: LabelledData,
    *,
    false_positive_rate: float = 0.001,
    seed: int = 0,
    keep_to: Literal["zeek", "suricata", "argus"] | None = None,
    store: PathInput | None = None,
    cases: Sequence[PathInput] = (),
    verdicts: PathInput | None = None,
) -> Detector:
    """Train a detector with default settings. The options are those of `idscore train`.

    Records take their labels from a column, or from a mapping such as {"benign": path, "scan": path}.
    """
    case_paths = [cases] if isinstance(cases, str | os.PathLike) else cases
    with (
        _write_tables_to_files(convert_labelled_inputs(data)) as sources,
        _isolate_training(),
        operations.train_default_pipeline(
            sources,
            convert_path_to_url(store) if store else None,
            false_positive_rate=false_positive_rate,
            seed=seed,
            keep_to=keep_to,
            cases=list(map(convert_path_to_url, case_paths)),
            verdicts=convert_path_to_url(verdicts) if verdicts else None,
        ) as (_, artifacts),
    ):
        (dataset,), (artifact,) = artifacts.datasets.values(), artifacts.detectors.values()
        detector = Detector(artifact)
    statistics = ReadStatistics.from_dict(dataset.details["tally"])
    statistics.warnings = list(dict.fromkeys([*statistics.warnings, *artifact.summary["warnings"]]))
    _report_read_statistics(statistics)
    return detector
