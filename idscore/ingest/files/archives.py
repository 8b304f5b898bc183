"""Reads the member files of a tar archive in a single pass."""

import tarfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO, Self

from idscore.errors import InputError
from idscore.records.read_statistics import ReadStatistics

_MAX_HEADER_BYTES = 1 << 20
_EXTENDED_HEADER_TYPES = (
    tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK,
)  # fmt: skip


class _StrictTarInfo(tarfile.TarInfo):
    """A tar header that raises ReadError if it is corrupt, missing or oversized."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """Read the next header. By default, tarfile treats an invalid header as the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error

    def _proc_member(self, archive: tarfile.TarFile) -> Self:
        """Check the size of an extended header. tarfile calls this hook before it reads the header."""
        if self.type in _EXTENDED_HEADER_TYPES and self.size > _MAX_HEADER_BYTES:
            raise tarfile.ReadError(
                f"a header of {self.size} bytes is longer than {_MAX_HEADER_BYTES >> 20} MiB"
            )
        return super()._proc_member(archive)  # type: ignore[misc]


def iter_archive_members(stream: Any, url: str, statistics: ReadStatistics) -> Iterator[tuple[BinaryIO, str]]:
    """Yield each regular file of the archive as a stream and a name of the form `url/member-path`.

    A stream is valid only until the next member is requested. Hidden files, empty files and links are
    counted in `statistics.skipped`.
    """
    has_files = False
    try:
        with tarfile.open(  # type: ignore[call-overload]  # typeshed lacks `stream`.
            None, "r|", stream, 1 << 16, tarinfo=_StrictTarInfo, errors="replace", stream=True
        ) as archive:
            while member := archive.next():
                path = PurePosixPath(member.name.lstrip("/"))
                is_hidden = any(part.startswith(".") and part != ".." for part in path.parts)
                if member.isfile() and member.size and not is_hidden:
                    if member.issparse():
                        raise tarfile.ReadError(f"{path} is a sparse file. Unpack the archive first")
                    has_files, file = True, archive.extractfile(member)
                    yield file, f"{url}/{path}"
                elif not member.isdir():
                    statistics.skipped["hidden files, empty files and links in archives"] += 1
            # Reading to the end of the stream also triggers the decompressor's checksum verification.
            if any(block.strip(b"\0") for block in iter(lambda: archive.fileobj.read(1 << 16), b"")):
                raise tarfile.ReadError(
                    "data follows the end-of-archive marker. Pass concatenated archives as separate files"
                )
    except tarfile.TarError as error:
        raise InputError(f"{url}: cannot be read as a tar archive: {error}") from error
    if not has_files:
        raise InputError(f"{url}: the archive contains no file")
