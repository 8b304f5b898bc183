"""The storage backend for Azure Blob Storage, at az://container/name."""

import io
import logging
import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import BlobClient, BlobProperties, BlobServiceClient, ExponentialRetry

from idscore.errors import InputError, NotFoundError, UnavailableError
from idscore.storage.azure_credentials import AzureAccount, load_azure_account
from idscore.storage.azure_errors import translate_errors
from idscore.storage.base import FILE_REPLACED_MESSAGE, FileEntry, is_listed

API_VERSION = "2023-11-03"  # The client's default can be newer than a region or Azurite supports.
TIMEOUT_SECONDS = 30
RETRIES = 4
BACKOFF_SECONDS = 0.25
LIST_PAGE_SIZE = 5000
FIRST_RANGE_BYTES = 1 << 20  # Many streams are opened only to recognise their format.
RANGE_BYTES = 16 << 20
BLOCK_BYTES = 16 << 20  # TIMEOUT_SECONDS applies to the upload of an entire block.

# Without a handler, Python prints the client's warnings about failures that are retried or translated here.
logging.getLogger("azure").addHandler(logging.NullHandler())


def _parse_url(url: str) -> tuple[str, str]:
    """Split an az:// URL into (container, blob name). Raise InputError if it is malformed."""
    # urlsplit is not used, because a blob name may contain ? and #.
    container, _, name = url.removeprefix("az://").partition("/")
    if not re.fullmatch(r"\$?[a-z0-9-]{3,63}", container):
        raise InputError(
            f"{url}: expected az://container/name, "
            "where the container has 3 to 63 lowercase letters, digits and hyphens"
        )
    if {".", ".."} & set(name.split("/")):  # The HTTP client would resolve them, even to another container.
        raise InputError(f"{url}: a name cannot have . or .. as a path segment")
    return container, name


def _build_entry(container: str, blob: BlobProperties) -> FileEntry:
    # An ETag is quoted in a header, and bare in a listing.
    return FileEntry(
        f"az://{container}/{blob.name}", blob.size, blob.etag.strip('"'), blob.last_modified.timestamp()
    )


def _is_directory(blob: BlobProperties) -> bool:
    """Return True for the empty blob that marks a directory in a hierarchical namespace or BlobFuse."""
    metadata = {name.lower(): str(value).lower() for name, value in (blob.metadata or {}).items()}
    return not blob.size and metadata.get("hdi_isfolder") == "true"


class _BlobReader(io.RawIOBase):
    """Reads one version of a blob in byte ranges. The Azure client retries a range that is interrupted."""

    def __init__(self, blob: BlobClient, url: str, endpoint: str, start: int, first_range_bytes: int) -> None:
        self._blob, self._url, self._endpoint = blob, url, endpoint
        self._position = self._size = start
        self._version_condition: dict[str, Any] = {}
        # Fetch immediately, so that a missing file raises on open and not on the first read.
        self._buffered = self._fetch_range(first_range_bytes)

    def _fetch_range(self, length: int) -> memoryview:
        """Download up to `length` bytes at the current position, from the version of earlier ranges."""
        with translate_errors(self._url, self._endpoint):
            try:
                # Ignore Content-Encoding, because sizes and ranges refer to the stored bytes.
                downloader = self._blob.download_blob(
                    self._position, length, decompress=False, **self._version_condition
                )
            except HttpResponseError as error:
                if error.status_code != 416:
                    raise
                if self._version_condition:
                    raise UnavailableError(f"{self._url}: {FILE_REPLACED_MESSAGE}") from None
                return memoryview(b"")
            self._version_condition = {
                "etag": downloader.properties.etag,
                "match_condition": MatchConditions.IfNotModified,
            }
            self._size = int(str(downloader.properties.content_range).rpartition("/")[2])
            return memoryview(downloader.readall())

    def _read_chunk(self, max_bytes: int, fetch_bytes: int = RANGE_BYTES) -> memoryview:
        """Consume up to `max_bytes` from the buffer. If the buffer is empty, download `fetch_bytes` first."""
        if not self._buffered and self._position < self._size:
            self._buffered = self._fetch_range(fetch_bytes)
        data, self._buffered = self._buffered[:max_bytes], self._buffered[max_bytes:]
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._read_chunk(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read_up_to(self, length: int) -> bytes:
        """Return the next `length` bytes, or fewer at the end of the blob."""
        chunks = []
        while length and (data := self._read_chunk(length, min(length, RANGE_BYTES))):
            chunks.append(data)
            length -= len(data)
        return b"".join(chunks)

    def readall(self) -> bytes:
        return self.read_up_to(self._size)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position


class AzureBackend:
    """A StorageBackend for az:// URLs in one storage account."""

    def __init__(self, client: BlobServiceClient, endpoint: str) -> None:
        self._client = client
        self._endpoint = endpoint

    def _get_blob_client(self, url: str) -> BlobClient:
        container, name = _parse_url(url)
        if not name:
            raise InputError(f"{url}: expected az://container/name")
        return self._client.get_blob_client(container, name)

    def list(self, url: str) -> list[FileEntry]:
        container, name = _parse_url(url)
        prefix = name if name.endswith("/") or not name else f"{name}/"
        with translate_errors(url, self._endpoint):
            # The client's default format, Arrow, needs a newer service version than API_VERSION.
            listing = self._client.get_container_client(container).list_blobs(
                prefix or None, include="metadata", results_per_page=LIST_PAGE_SIZE, response_format="xml"
            )
            pages: Any = listing.by_page()
            blobs = [blob for page in pages for blob in page if is_listed(blob.name.removeprefix(prefix))]
            # The client parses any other 200 response, such as an HTML page, as an empty listing.
            if not pages.container:
                raise ValueError("the listing has no ContainerName")
        if not blobs and prefix != name:
            with suppress(NotFoundError), translate_errors(url, self._endpoint):
                blobs = [self._get_blob_client(url).get_blob_properties()]
        return sorted(_build_entry(container, blob) for blob in blobs if not _is_directory(blob))

    def open(self, url: str) -> BinaryIO:
        reader = _BlobReader(self._get_blob_client(url), url, self._endpoint, 0, FIRST_RANGE_BYTES)
        return io.BufferedReader(reader, FIRST_RANGE_BYTES)

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        first_range_bytes = RANGE_BYTES if length is None else min(max(length, 1), RANGE_BYTES)
        with _BlobReader(self._get_blob_client(url), url, self._endpoint, start, first_range_bytes) as reader:
            return reader.readall() if length is None else reader.read_up_to(length)

    def write(self, url: str, data: bytes) -> None:
        # Blocks have random ids and are visible only after the commit, so concurrent writes never interleave.
        with translate_errors(url, self._endpoint):
            self._get_blob_client(url).upload_blob(
                io.BytesIO(data), length=len(data), overwrite=True, max_concurrency=3
            )

    def delete(self, url: str) -> None:
        with suppress(NotFoundError), translate_errors(url, self._endpoint):
            self._get_blob_client(url).delete_blob()


class _ShortBackoffRetry(ExponentialRetry):
    def get_backoff_time(self, settings: dict[str, Any]) -> float:
        """Return the retry delay in seconds. The client's default delays total more than a minute."""
        return BACKOFF_SECONDS * 2 ** (settings["count"] - 1)


@lru_cache(maxsize=16)
def _create_backend(account: AzureAccount, ca_bundle_path: str | None) -> AzureBackend:
    client = BlobServiceClient(
        account.endpoint,
        account.credential,
        api_version=API_VERSION,
        retry_policy=_ShortBackoffRetry(
            retry_total=RETRIES, retry_connect=RETRIES, retry_read=RETRIES, retry_status=RETRIES
        ),
        connection_timeout=TIMEOUT_SECONDS,
        read_timeout=TIMEOUT_SECONDS,
        connection_verify=ca_bundle_path or True,
        max_single_get_size=RANGE_BYTES,
        max_single_put_size=BLOCK_BYTES,
        max_block_size=BLOCK_BYTES,
        permit_redirects=False,  # A redirect would send the token and the upload to another host.
        use_env_settings=False,  # Otherwise ~/.netrc would replace the request signature.
    )
    return AzureBackend(client, account.endpoint)


def get_azure_backend(endpoint: str | None) -> AzureBackend:
    """Return the backend for `endpoint`. One client is cached per account and set of credentials."""
    ca_bundle_path = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
    return _create_backend(load_azure_account(endpoint), ca_bundle_path)
