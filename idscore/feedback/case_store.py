"""Storage of cases: the data that detection saves for each incident, so that training can match its records.

    <url>/<day written>/records-<checksum>.parquet     each incident's first records, with all columns
    <url>/<day written>/incidents-<checksum>.parquet   index of addresses, time ranges and records files
    <url>/<day written>/expired-<checksum>.parquet     replaces a records file after its payloads expire
    <url>/<day written>/judged-<incident>              empty marker: the incident has a verdict, so its
                                                       payloads do not expire

An incident may occur in many files, and twice after a crash. Readers merge its rows by incident id.
"""

import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from idscore.artifacts.repository import check_format_version, compute_checksum, to_parquet
from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.records.arrow_conversion import from_numpy, to_boolean_mask, to_single_batch, to_string_array
from idscore.records.schema import FLOW_PAYLOADS, LABEL, TIMESTAMP_TYPE
from idscore.storage.router import Storage, join_url

CASES_VERSION = 1
_VERSION_KEY = b"idscore.formatVersion"
MAX_INCIDENT_RECORDS = 256
"""Limit on the stored records of one incident. Callers of CaseWriter.add enforce it."""
MAX_TRACKED_PEERS = 8
MAX_BUFFERED_BYTES = 16 << 20
INCIDENT_COLUMN = "incident_id"
EXPIRED_COLUMN = "payloads_expired"
MANY_SOURCES = "many"
"""The `source` value of an incident with too many source addresses to track."""
ANOMALY = "anomaly"
"""The family of an alert whose most probable class is benign."""
INDEX_FILE_NAME = re.compile(r"incidents-[0-9a-f]{32}\.parquet")
INDEX_SCHEMA = pa.schema(
    {
        INCIDENT_COLUMN: pa.string(),
        "source": pa.string(),
        "first": pa.int64(),
        "last": pa.int64(),
        # Set in rows that describe stored records. At most MAX_TRACKED_PEERS + 1 peers are listed.
        "peers": pa.list_(pa.string()),
        "records": pa.string(),
        # Set in rows that describe a closed incident.
        "family": pa.string(),
        "flows": pa.int64(),
        "joined": pa.string(),
    }
)
_INDEX_ROW_BYTES = 512
_MIN_VALID_TIME = -(2**60)
"""Timestamps up to this value represent a missing time."""


class ClosedIncident(NamedTuple):
    """The summary of a closed incident. Times are in microseconds since the Unix epoch."""

    id: str
    source: str | None
    family: str
    first_time: int
    last_time: int
    flow_count: int
    merged_into: str | None = None
    """Id of the incident that this incident was merged into. The alert shows only that id."""


def _to_index_row(incident: ClosedIncident) -> dict[str, Any]:
    """Return `incident` as a row of INDEX_SCHEMA."""
    has_times = incident.first_time > _MIN_VALID_TIME
    return {
        INCIDENT_COLUMN: incident.id,
        "source": incident.source,
        "first": incident.first_time if has_times else None,
        "last": incident.last_time if has_times else None,
        "family": incident.family,
        "flows": incident.flow_count,
        "joined": incident.merged_into,
    }


def extract_identifiers(records: pa.RecordBatch | pa.Table) -> dict[str, pa.Array]:
    """Return the columns src_ip, dst_ip, start and end (int64 microseconds), null where `records` lack them.

    If a record has only one of `start` and `end`, that value is used for both.
    """
    import pyarrow.compute as pc

    def get_column(name: str, data_type: pa.DataType) -> pa.Array:
        if name in records.schema.names:
            return records[name].cast(data_type)
        return pa.nulls(len(records), data_type)

    start, end = (get_column(name, TIMESTAMP_TYPE).cast(pa.int64()) for name in ("start", "end"))
    addresses = {name: get_column(name, pa.string()) for name in ("src_ip", "dst_ip")}
    return addresses | {"start": pc.coalesce(start, end), "end": pc.coalesce(end, start)}


def _build_index_rows(records: pa.Table, file_name: str) -> list[dict[str, Any]]:
    """Return one row of INDEX_SCHEMA for each incident in `records`, which are stored in `file_name`."""
    identifiers = pa.table({INCIDENT_COLUMN: records[INCIDENT_COLUMN], **extract_identifiers(records)})
    aggregations = [("src_ip", "distinct"), ("dst_ip", "distinct"), ("start", "min"), ("end", "max")]
    index_rows = []
    for group in identifiers.group_by(INCIDENT_COLUMN, use_threads=False).aggregate(aggregations).to_pylist():
        sources = group["src_ip_distinct"]
        index_rows.append(
            {
                INCIDENT_COLUMN: group[INCIDENT_COLUMN],
                "source": MANY_SOURCES if len(sources) > 1 else next(iter(sources), None),
                "first": group["start_min"],
                "last": group["end_max"],
                "peers": group["dst_ip_distinct"][: MAX_TRACKED_PEERS + 1],
                "records": file_name,
            }
        )
    return index_rows


def add_format_version(table: pa.Table) -> pa.Table:
    """Return `table` with CASES_VERSION as its only schema metadata."""
    return table.replace_schema_metadata({_VERSION_KEY: str(CASES_VERSION)})


def _check_and_strip_version(table: pa.Table, url: str) -> pa.Table:
    version = int((table.schema.metadata or {}).get(_VERSION_KEY, CASES_VERSION))
    check_format_version(url, version, CASES_VERSION)
    return table.replace_schema_metadata()


class CaseWriter:
    """A buffered writer of case files under `url`.

    The buffer is written by `flush`, and whenever it exceeds `max_buffered_bytes`. After a failed write, the
    buffer is retained for the next flush.
    """

    def __init__(self, storage: Storage, url: str, max_buffered_bytes: int = MAX_BUFFERED_BYTES) -> None:
        self._storage, self._url, self._max_buffered_bytes = storage, url, max_buffered_bytes
        self._batches_by_schema: dict[pa.Schema, list[pa.RecordBatch]] = {}
        self._closed_rows: list[dict[str, Any]] = []
        self._buffered_bytes = 0

    def add(self, batch: pa.RecordBatch, row_indices: np.ndarray, incident_ids: list[str]) -> None:
        """Buffer the rows of `batch` at `row_indices`. `incident_ids` has one id for each index."""
        if len(row_indices):
            columns = [name for name in batch.schema.names if name not in (LABEL, INCIDENT_COLUMN)]
            records = batch.select(columns).take(from_numpy(row_indices))
            records = records.append_column(INCIDENT_COLUMN, to_string_array(incident_ids))
            self._batches_by_schema.setdefault(records.schema, []).append(records)
            self._add_buffered_bytes(records.get_total_buffer_size() + _INDEX_ROW_BYTES * records.num_columns)

    def close(self, incidents: Iterable[ClosedIncident]) -> None:
        """Buffer an index row for each of the closed `incidents`. The writer remains usable."""
        index_rows = list(map(_to_index_row, incidents))
        self._closed_rows += index_rows
        self._add_buffered_bytes(_INDEX_ROW_BYTES * len(index_rows))

    def flush(self) -> None:
        """Write the buffered records, and then their index, to the directory of the current UTC day."""
        directory = join_url(self._url, time.strftime("%Y-%m-%d", time.gmtime()))
        index_rows = list(self._closed_rows)
        for batches in self._batches_by_schema.values():
            records = pa.Table.from_batches(batches).combine_chunks()
            index_rows += _build_index_rows(records, self._write_table(directory, "records", records))
        if index_rows:
            self._write_table(directory, "incidents", pa.Table.from_pylist(index_rows, INDEX_SCHEMA))
        self._batches_by_schema, self._closed_rows, self._buffered_bytes = {}, [], 0

    def _add_buffered_bytes(self, byte_count: int) -> None:
        self._buffered_bytes += byte_count
        if self._buffered_bytes > self._max_buffered_bytes:
            self.flush()

    def _write_table(self, directory: str, name_prefix: str, table: pa.Table) -> str:
        """Write `table` under a content-addressed file name, and return that name."""
        data = to_parquet(add_format_version(table))
        name = f"{name_prefix}-{compute_checksum(data)[:32]}.parquet"
        try:
            self._storage.write(join_url(directory, name), data)
        except IdscoreError as error:
            # Callers attribute any other error class to the current input file, and skip its remainder.
            raise UnavailableError(str(error)) from error
        return name


def read_case_file(storage: Storage, url: str) -> pa.Table:
    """Read the records or index file at `url`. Raise InputError if its checksum does not match."""
    import pyarrow.parquet as pq

    data = storage.read(url)
    if not url.endswith(f"-{compute_checksum(data)[:32]}.parquet"):
        raise InputError(f"{url}: damaged: its content does not match the checksum in its name")
    return _check_and_strip_version(pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False), url)


def get_expired_url(records_url: str) -> str:
    """Return the URL of the file that replaces `records_url` after its payloads expire."""
    return "/expired-".join(records_url.rsplit("/records-", 1))


def read_records(storage: Storage, url: str) -> Iterator[pa.RecordBatch]:
    """Yield the records in the file `url`, or in its replacement if the payloads have expired.

    Records with expired payloads are yielded in a separate batch that has no payload columns.
    """
    try:
        yield to_single_batch(read_case_file(storage, url))
    except NotFoundError:
        if not storage.list(get_expired_url(url)):
            raise
        records = _read_expired_records(storage, get_expired_url(url))
        is_expired, records = to_boolean_mask(records[EXPIRED_COLUMN]), records.drop_columns(EXPIRED_COLUMN)
        payload_columns = [name for name in FLOW_PAYLOADS if name in records.schema.names]
        yield records.filter(from_numpy(~is_expired))
        yield records.filter(from_numpy(is_expired)).drop_columns(payload_columns)


def _read_expired_records(storage: Storage, url: str) -> pa.RecordBatch:
    import pyarrow.parquet as pq

    reader = pa.BufferReader(storage.read(url))
    try:
        records = pq.ParquetFile(reader, page_checksum_verification=True).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{url}: damaged: {error}") from error
    return to_single_batch(_check_and_strip_version(records, url))
