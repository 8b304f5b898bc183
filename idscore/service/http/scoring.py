"""Scores the records of one HTTP request. No state is retained between requests."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from idscore.alerts.incident import select_identifying_columns
from idscore.api.serving import HttpScoringSettings
from idscore.detection.bundle import Bundle
from idscore.detection.score_rows import build_score_batch
from idscore.errors import InputError
from idscore.ingest.files.decompression import CODECS_BY_MAGIC
from idscore.ingest.tables.table_reader import is_parquet
from idscore.reader.record_reader import decode_bytes
from idscore.records.read_statistics import ReadStatistics
from idscore.service.http.request_parser import (
    REQUEST_NAME,
    check_record_count,
    create_compression_error,
    parse_arrow_rows,
    parse_json_rows,
)
from idscore.service.http.responses import ScoredRecord

JSON_MEDIA_TYPE = "application/json"
ARROW_MEDIA_TYPE = "application/vnd.apache.arrow.stream"
_RESPONSE_FIELDS = set(ScoredRecord.model_fields)
_MAX_BATCH_ROWS = 8192
"""Bounds the memory that a batch's n-grams take."""


def _decode_file_body(bundle: Bundle, body: bytes, statistics: ReadStatistics) -> Iterator[pa.RecordBatch]:
    if body.startswith(tuple(CODECS_BY_MAGIC)):
        raise create_compression_error()
    if is_parquet(body):
        raise InputError(
            f"{REQUEST_NAME} is Parquet, whose unpacked size cannot be limited; send it as {ARROW_MEDIA_TYPE}"
        )
    return decode_bytes(body, REQUEST_NAME, bundle.reader_settings, statistics)


def _slice_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield from (batch.slice(start, _MAX_BATCH_ROWS) for start in range(0, len(batch), _MAX_BATCH_ROWS))


def _to_python_values(column: pa.Array) -> list[Any]:
    """Decode a dictionary array first, which is several times as fast as a direct `to_pylist`."""
    return (column.dictionary_decode() if pa.types.is_dictionary(column.type) else column).to_pylist()


def score_request(
    bundle: Bundle, body: bytes, media_type: str, limits: HttpScoringSettings
) -> dict[str, Any]:
    """Return the response as a dictionary, since building its pydantic model is slower than scoring."""
    statistics, records = ReadStatistics(), list[dict[str, Any]]()
    parse_rows = {JSON_MEDIA_TYPE: parse_json_rows, ARROW_MEDIA_TYPE: parse_arrow_rows}.get(media_type)
    batches = parse_rows(body, limits) if parse_rows else _decode_file_body(bundle, body, statistics)
    for batch in _slice_batches(batches):
        check_record_count(len(records) + len(batch), limits)
        scores = build_score_batch(bundle, batch, select_identifying_columns(batch))
        names = [name for name in scores.schema.names if name in _RESPONSE_FIELDS]
        rows = zip(*(_to_python_values(scores[name]) for name in names), strict=True)
        records += (dict(zip(names, row, strict=True)) for row in rows)
    return {
        "model": bundle.version,
        "threshold": bundle.threshold,
        "records": records,
        "skipped": dict(statistics.skipped),
        "warnings": statistics.warnings,
    }
