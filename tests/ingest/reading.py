"""Helpers that read in-memory files and paths as records, and a small synthetic table."""

from itertools import chain

import pyarrow as pa

from idscore.api.sources import ReaderSettings
from idscore.ingest.sources.base import BytesChunk
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import RecordReader, read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage

CUSTOM_CSV = """\
Timestamp,Source IP,Destination IP,Dst Port,Service,Bytes,Ratio,Label
2024-01-05 10:00:01,10.0.0.1,10.0.0.2,80,web,12000,0.5,BENIGN
2024-01-06 13:00:01,10.0.0.1,10.0.0.3,25,mail,1500,1.25,Port Scan
2024-01-25 10:30:01,10.0.0.4,10.0.0.2,53,dns,70,0.125,
"""


def read_records(*files, source=None, statistics=None, **settings):
    """Read `files` (str or bytes) as one stream. Return a table without `source_file`, or None if empty.

    `settings` are fields of ReaderSettings. Host windows are disabled by default.
    """
    reader_settings = ReaderSettings(**{"host_windows": False, **settings})
    reader = RecordReader(Storage(), reader_settings, statistics or ReadStatistics(), source)
    contents = [file.encode() if isinstance(file, str) else file for file in files]
    chunks = [BytesChunk(f"file{index}", data) for index, data in enumerate(contents)]
    batches = [records.batch for records in chain(reader.read(chunks), reader.finish())]
    return pa.Table.from_batches(batches).drop_columns("source_file") if batches else None


def read_rows(*files, **settings):
    """Return the result of `read_records` as a list of dicts."""
    return read_records(*files, **settings).to_pylist()


def read_column(name, *files, **settings):
    """Return the column `name` of the result of `read_records` as a list."""
    return read_records(*files, **settings)[name].to_pylist()


def read_path(path, source=None):
    """Read the file or directory `path` with default settings. Return a table and the read statistics."""
    statistics, entries = ReadStatistics(), resolve_inputs(Storage(), [str(path)])
    batches = read_batches(Storage(), entries, ReaderSettings(), statistics, source)
    return pa.Table.from_batches(batches), statistics
