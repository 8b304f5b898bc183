"""The storage backend for S3.

Credentials come only from the environment, never from files or instance metadata.
"""

import io
import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, BinaryIO

import certifi
from minio import Minio
from minio.datatypes import Object
from minio.error import S3Error
from urllib3 import BaseHTTPResponse, PoolManager, Retry
from urllib3.exceptions import HTTPError

from idscore.errors import IdscoreError, InputError, UnavailableError
from idscore.storage.base import TRANSIENT_STATUSES, FileEntry, is_listed
from idscore.storage.s3_errors import CREDENTIALS_ADVICE, translate_errors

AMAZON_ENDPOINT = "https://s3.amazonaws.com"
TIMEOUT_SECONDS = 30
RETRIES = 4
BACKOFF_SECONDS = 0.25
CHUNK_BYTES = 1 << 20
PART_BYTES = 16 << 20  # TIMEOUT_SECONDS applies to the upload of an entire part.


def _parse_url(url: str) -> tuple[str, str]:
    """Split an s3:// URL into (bucket, key)."""
    # urlsplit is not used, because a key may contain ? and #.
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def _build_entry(item: Object) -> FileEntry:
    modified_time = item.last_modified.timestamp() if item.last_modified else 0.0
    return FileEntry(
        f"s3://{item.bucket_name}/{item.object_name}", item.size or 0, item.etag or "", modified_time
    )


class _S3ObjectReader(io.RawIOBase):
    """Reads a byte range of one object version.

    Servers disconnect slow readers, so an interrupted read resumes at the current position.
    """

    def __init__(
        self,
        get_object: Callable[..., BaseHTTPResponse],
        url: str,
        endpoint: str,
        start: int,
        length: int | None,
    ) -> None:
        self._get_object = get_object
        self._url = url
        self._translate_errors = partial(translate_errors, url, endpoint)
        self._position = start
        self._end = None if length is None else start + length
        self._version_headers: dict[str, str] = {}
        self._response: BaseHTTPResponse | None = None

    def open_response(self) -> BaseHTTPResponse | None:
        """Return the open response, requesting one if needed. Return None past the end of the object."""
        if self._response is None:
            # In the SDK, length 0 reads to the end of the object.
            length = 0 if self._end is None else self._end - self._position
            with self._translate_errors():
                try:
                    response = self._get_object(
                        offset=self._position, length=length, request_headers=self._version_headers
                    )
                except S3Error as error:
                    if error.code == "InvalidRange":
                        return None
                    raise
            if (self._position or length) and "Content-Range" not in response.headers:
                response.close()
                raise IdscoreError(f"{self._url}: the server ignores byte ranges, which S3 requires")
            self._version_headers = {"If-Match": response.headers.get("ETag", "")}
            self._response = response
        return self._response

    def _close_response(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response.release_conn()
            self._response = None

    def _read_chunk(self, size: int) -> bytes:
        """Return up to `size` bytes, or b"" at the end. Reconnect up to RETRIES times after an error."""
        failure_count = 0
        with self._translate_errors():
            while self._position != self._end and (response := self.open_response()) is not None:
                try:
                    # Ignore Content-Encoding, because sizes and ranges refer to the stored bytes.
                    data = response.read(size, decode_content=False)
                except HTTPError:
                    self._close_response()
                    failure_count += 1
                    if failure_count > RETRIES:
                        raise
                else:
                    self._position += len(data)
                    return data
        return b""

    def readinto(self, buffer: Any) -> int:
        data = self._read_chunk(min(len(buffer), CHUNK_BYTES))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(partial(self._read_chunk, CHUNK_BYTES), b""))

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._close_response()
        super().close()


class S3Backend:
    """A StorageBackend for s3:// URLs on one server."""

    def __init__(self, client: Minio, endpoint: str, is_anonymous: bool) -> None:
        self._client = client
        self._is_anonymous = is_anonymous
        self._endpoint = endpoint

    def list(self, url: str) -> list[FileEntry]:
        bucket, key = _parse_url(url)
        prefix = key if key.endswith("/") or not key else f"{key}/"
        with translate_errors(url, self._endpoint):
            listing = self._client.list_objects(bucket_name=bucket, prefix=prefix, recursive=True)
            items = [item for item in listing if is_listed((item.object_name or "").removeprefix(prefix))]
            if not items and prefix != key:
                # An exact match sorts before every longer key with the same prefix.
                first_item = next(self._client.list_objects(bucket_name=bucket, prefix=key), None)
                items = [first_item] if first_item and first_item.object_name == key else []
        return sorted(map(_build_entry, items))

    def _open_reader(self, url: str, start: int = 0, length: int | None = None) -> _S3ObjectReader:
        bucket, key = _parse_url(url)
        get_object = partial(self._client.get_object, bucket_name=bucket, object_name=key)
        reader = _S3ObjectReader(get_object, url, self._endpoint, start, length)
        reader.open_response()  # A missing file raises on open, not on the first read.
        return reader

    def open(self, url: str) -> BinaryIO:
        return io.BufferedReader(self._open_reader(url), CHUNK_BYTES)

    def read(self, url: str, start: int = 0, length: int | None = None) -> bytes:
        with self._open_reader(url, start, length) as reader:
            return reader.readall()

    def write(self, url: str, data: bytes) -> None:
        # Without S3 settings, as in a pipeline on Azure, the bucket may belong to a third party.
        if self._is_anonymous and self._endpoint == AMAZON_ENDPOINT:
            raise InputError(
                f"{url}: nothing is written to Amazon S3 without credentials; {CREDENTIALS_ADVICE}"
            )
        bucket, key = _parse_url(url)
        with translate_errors(url, self._endpoint):
            result = self._client.put_object(
                bucket_name=bucket,
                object_name=key,
                data=io.BytesIO(data),
                length=len(data),
                part_size=PART_BYTES,
            )
        # Amazon can fail a multipart upload with status 200 and an error body, which the SDK does not detect.
        if not result.etag:
            raise UnavailableError(f"{url}: the server did not confirm the upload; try again")

    def delete(self, url: str) -> None:
        bucket, key = _parse_url(url)
        with translate_errors(url, self._endpoint):
            self._client.remove_object(bucket_name=bucket, object_name=key)


@lru_cache(maxsize=16)
def _create_backend(
    endpoint: str,
    region: str | None,
    access_key: str | None,
    secret_key: str | None,
    session_token: str | None,
    ca_bundle_path: str,
) -> S3Backend:
    endpoint_match = re.fullmatch(r"(https?)://([^/@]+)/?", endpoint)
    if not endpoint_match:  # The message omits `endpoint`, which may contain a password.
        raise InputError("the S3 endpoint must be http://HOST[:PORT] or https://HOST[:PORT], and no more")
    if bool(access_key) != bool(secret_key):
        raise InputError(
            "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither for a public bucket"
        )
    retries = Retry(
        total=RETRIES,
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=TRANSIENT_STATUSES,
        allowed_methods=None,
        raise_on_status=False,
        respect_retry_after_header=False,
        # A redirect would send the session token and the upload to another host.
        redirect=0,
        raise_on_redirect=False,
    )
    with translate_errors(endpoint, endpoint):
        client = Minio(
            endpoint=endpoint_match[2],
            secure=endpoint_match[1] == "https",
            region=region,
            access_key=access_key,
            secret_key=secret_key,
            session_token=session_token,
            http_client=PoolManager(
                timeout=TIMEOUT_SECONDS, retries=retries, maxsize=32, ca_certs=ca_bundle_path
            ),
        )
    return S3Backend(client, endpoint, is_anonymous=not access_key)


def get_s3_backend(endpoint: str | None, region: str | None) -> S3Backend:
    """Return the backend for `endpoint` (None: Amazon S3), cached per server and set of credentials."""
    # A Secret created from a file often ends in a newline.
    access_key, secret_key, session_token = (
        os.environ.get(name, "").strip() or None
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    )
    ca_bundle_path = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or certifi.where()
    return _create_backend(
        endpoint or AMAZON_ENDPOINT, region, access_key, secret_key, session_token, ca_bundle_path
    )
