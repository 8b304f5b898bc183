"""Expands the paths that a user names into one stream's files, in reading order."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from idscore.api.sources import SourceSpec
from idscore.errors import NotFoundError
from idscore.ingest.files.non_data_files import find_non_data_files
from idscore.ingest.files.ordering import get_name_sort_key, sort_captures_by_time
from idscore.ingest.files.sensor_files import find_sensor_files
from idscore.ingest.sources.registry import find_source_class
from idscore.storage.base import FileEntry
from idscore.storage.router import Storage

STDIN = "-"


@dataclass(frozen=True)
class InMemoryTable(FileEntry):
    """A table that is read in place of a file. Its URL is only a name for messages."""

    table: pa.Table = field(compare=False, repr=False)


class NonDataFile(FileEntry):
    """A file that is named like documentation. It is read only if it is a capture or an archive."""


class SensorFile(FileEntry):
    """A file that was listed with a Zeek conn log or a Suricata EVE file of the same sensor."""


def mark_sensor_files(entries: Sequence[FileEntry]) -> list[FileEntry]:
    """Return the entries, with those of a sensor's directory converted to SensorFile."""
    urls = find_sensor_files(entry.url for entry in entries)
    return [SensorFile(**vars(entry)) if entry.url in urls else entry for entry in entries]


def _list_path(storage: Storage, path: str) -> list[FileEntry]:
    if path == STDIN or find_source_class(path):
        return [FileEntry(path, 0, "", 0.0)]
    if not (entries := storage.list(path)):
        hint = ". Glob patterns are not expanded; pass the directory" * ("*" in path)
        raise NotFoundError(f"{path}: no such file, or an empty directory{hint}")
    # A directory's empty files are markers such as _SUCCESS, or captures that have just been opened.
    entries = [entry for entry in entries if entry.size] or entries
    non_data_urls = find_non_data_files([entry.url for entry in entries])
    entries = [NonDataFile(**vars(entry)) if entry.url in non_data_urls else entry for entry in entries]
    return sorted(entries, key=lambda entry: get_name_sort_key(entry.url))


def list_inputs(storage: Storage, paths: Sequence[str | InMemoryTable]) -> list[FileEntry]:
    """Return the files in the order of `paths`, and a directory's by name. No file is opened."""
    entries: list[FileEntry] = []
    for path in paths:
        entries += [path] if isinstance(path, InMemoryTable) else _list_path(storage, path)
    return mark_sensor_files(entries)


def resolve_inputs(storage: Storage, paths: Sequence[str | InMemoryTable]) -> list[FileEntry]:
    """Return the result of `list_inputs`, with captures sorted by the time of their first packet."""
    return sort_captures_by_time(storage, list_inputs(storage, paths))


def resolve_label_files(storage: Storage, source: SourceSpec) -> list[FileEntry]:
    """Return the files of the source's labelsFrom."""
    return resolve_inputs(storage, [source.labels_from]) if source.labels_from else []
