"""One interface to local directories and object stores, which selects the backend by URL scheme."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, BinaryIO, Self

from idscore.errors import InputError
from idscore.storage.base import FileEntry, StorageBackend
from idscore.storage.filesystem import FilesystemBackend
from idscore.storage.write_cancellation import guard_write

if TYPE_CHECKING:
    from idscore.api.common import StorageSpec


def join_url(url: str, *names: str) -> str:
    """Append the path segments `names` to `url`, separated by slashes."""
    return "/".join([url.rstrip("/"), *names])


def canonicalize_url(url: str) -> str:
    """Return the canonical form of `url`, which is the prefix of the entries listed under it.

    Local paths become absolute, and trailing slashes are removed. "-" (standard input) is unchanged.
    """
    url = url.removeprefix("file://")
    return url.rstrip("/") if url == "-" or "://" in url else os.path.abspath(url)


@dataclass(frozen=True)
class Storage:
    """A StorageBackend for any supported URL.

    Credentials are read from the environment and are not fields, so an instance can be pickled into tasks.
    """

    endpoint: str | None = None
    """The URL of the S3 server."""
    region: str | None = None
    azure_endpoint: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        """Read the settings from the AWS and Azure CLIs' variables, in their order of precedence."""
        get_variable = os.environ.get
        return cls(
            endpoint=get_variable("AWS_ENDPOINT_URL_S3") or get_variable("AWS_ENDPOINT_URL") or None,
            region=get_variable("AWS_REGION") or get_variable("AWS_DEFAULT_REGION") or None,
            azure_endpoint=get_variable("AZURE_STORAGE_SERVICE_ENDPOINT") or None,
        )

    @classmethod
    def from_spec(cls, spec: StorageSpec) -> Self:
        """Read the settings from `spec`, and from the environment where `spec` leaves them unset."""
        defaults = cls.from_environment()
        storage = replace(defaults, region=spec.region or defaults.region)
        if spec.is_azure:
            return replace(storage, azure_endpoint=spec.endpoint or defaults.azure_endpoint)
        return replace(storage, endpoint=spec.endpoint or defaults.endpoint)

    def _get_backend(self, url: str) -> StorageBackend:
        if url.startswith("s3://"):
            from idscore.storage.s3 import get_s3_backend

            return get_s3_backend(self.endpoint, self.region)
        if url.startswith("az://"):
            try:
                from idscore.storage import azure
            except ModuleNotFoundError as error:
                raise InputError(
                    f"{url}: Azure needs azure-storage-blob: install idscore with its `azure` extra"
                ) from error
            return azure.get_azure_backend(self.azure_endpoint)
        if "://" in url.removeprefix("file://"):
            raise InputError(f"{url}: expected a local path, s3://bucket/prefix or az://container/prefix")
        return FilesystemBackend()

    def list(self, url: str) -> list[FileEntry]:
        """Return the file at `url`, or every file under it, sorted by URL."""
        return self._get_backend(url).list(url)

    def open(self, url: str) -> BinaryIO:
        """Open the file at `url` as a binary stream, which the caller must close."""
        return self._get_backend(url).open(url)

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        """Return up to `length` bytes from byte offset `start`. A `length` of None reads to the end."""
        return self._get_backend(url).read(url, start, length)

    def write(self, url: str, data: bytes) -> None:
        """Write `data` to `url` atomically. Raise IdscoreError if the thread's WritePermit is revoked."""
        with guard_write(url):
            self._get_backend(url).write(url, data)

    def delete(self, url: str) -> None:
        """Delete the file at `url`, if it exists."""
        self._get_backend(url).delete(url)
