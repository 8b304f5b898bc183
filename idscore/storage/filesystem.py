"""The storage backend for the local file system."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from idscore.errors import IdscoreError, InputError, NotFoundError
from idscore.storage.base import FileEntry


@contextmanager
def _translate_errors(url: str) -> Iterator[Path]:
    """Yield the path of `url`, and convert an OSError in the block to an IdscoreError."""
    try:
        yield Path(url.removeprefix("file://"))
    except FileNotFoundError as error:
        raise NotFoundError(f"{url}: no such file") from error
    except FileExistsError as error:
        raise InputError(f"{error.filename}: is a file, expected a directory") from error
    except OSError as error:
        raise IdscoreError(f"{url}: {error.strerror}") from error


def create_private_directory(url: str) -> None:
    """Create the local directory `url` with mode 0700, because it will contain payloads.

    An existing directory keeps its mode. Errors are ignored, because later writes report them.
    """
    if "://" not in (path := url.removeprefix("file://")):
        with suppress(OSError):
            Path(path).mkdir(mode=0o700, parents=True)


def _walk_visible_files(directory: Path) -> Iterator[Path]:
    # Hidden files are temporary files (from rsync or FilesystemBackend.write) or desktop metadata.
    for child in directory.iterdir():
        if not child.name.startswith("."):
            yield from _walk_visible_files(child) if child.is_dir() else [child]


class FilesystemBackend:
    """A StorageBackend for local paths and file:// URLs."""

    def list(self, url: str) -> list[FileEntry]:
        entries = []
        with _translate_errors(url) as root:
            for path in _walk_visible_files(root) if root.is_dir() else [root]:
                try:
                    stat = path.stat()
                except FileNotFoundError as error:
                    if path.is_symlink():
                        raise InputError(
                            f"{path}: links to {path.readlink()}, which does not exist"
                        ) from error
                    continue
                except NotADirectoryError:
                    continue
                entries.append(FileEntry(str(path), stat.st_size, str(stat.st_mtime_ns), stat.st_mtime))
        return sorted(entries)

    def open(self, url: str) -> BinaryIO:
        with _translate_errors(url) as path:
            return path.open("rb")

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        with _translate_errors(url) as path, path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    def write(self, url: str, data: bytes) -> None:
        with _translate_errors(url) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_name(f".{uuid.uuid4().hex}")
            with temporary_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)

    def delete(self, url: str) -> None:
        with _translate_errors(url) as path:
            path.unlink(missing_ok=True)
