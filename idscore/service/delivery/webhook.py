"""Posts alerts to an HTTP endpoint, one JSON object a line.

Any part of the URL may be a secret, and a library's error or the server's response may quote it or the
token. So no message in this module includes text from either.
"""

import os
import ssl
from collections.abc import Sequence
from http.client import responses

import certifi
from urllib3 import PoolManager, Retry, Timeout
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError, NameResolutionError
from urllib3.util import parse_url

from idscore.errors import InputError, UnavailableError
from idscore.service.delivery.base import Alert, RejectedError, Sink, join_lines
from idscore.service.workers import BusyError

DEFAULT_TIMEOUT = Timeout(connect=10, read=30)
REJECTION_STATUSES = (400, 409, 413, 422)
"""These reject the content. Any other failure concerns the endpoint or the token, and is retried."""


def _describe_error(error: HTTPError) -> str:
    if isinstance(error, NameResolutionError):
        return "its host name is unknown"
    for cause in (error.__cause__, *error.args):
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed ({cause.reason})"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno)
    return f"no answer ({type(error).__name__})"


def _parse_retry_after(header: str) -> float:
    try:
        return Retry().parse_retry_after(header)
    except InvalidHeader, ValueError, OverflowError:
        return 0


class WebhookSink(Sink):
    """Posts each batch to `url`. `authorization` is the value of that header, or empty for none."""

    max_batch_bytes = 256 << 10
    """Well below nginx's default limit of 1 MB."""

    def __init__(
        self,
        name: str,
        key: str,
        format_name: str,
        url: str,
        authorization: str,
        timeout: Timeout = DEFAULT_TIMEOUT,
    ) -> None:
        super().__init__(name, key, format_name)
        try:
            parsed_url = parse_url(url)
        except LocationParseError:
            parsed_url = None
        if not parsed_url or not parsed_url.host:
            raise InputError(f"{name}: its URL has no valid host and port")
        if parsed_url.auth:
            raise InputError(f"{name}: pass its credentials in the Authorization header, not in the URL")
        if not (authorization.isascii() and authorization.isprintable()):
            raise InputError(f"{name}: its Authorization header must be one line of ASCII")
        self._url = url
        self._headers = {"Content-Type": "application/x-ndjson", "User-Agent": "idscore"}
        if authorization:
            self._headers["Authorization"] = authorization
        ca_bundle = os.environ.get("SSL_CERT_FILE") or certifi.where()
        self._pool = PoolManager(ca_certs=ca_bundle, timeout=timeout, retries=False)

    def deliver(self, alerts: Sequence[Alert]) -> None:
        body = join_lines(alerts)
        try:
            # A redirect could send the alerts and the token elsewhere, or turn the POST into a GET.
            response = self._pool.request(
                "POST", self._url, body=body, headers=self._headers, redirect=False, preload_content=False
            )
        except HTTPError as error:
            raise UnavailableError(_describe_error(error)) from None
        response.close()  # The body is not used, and might be unbounded.
        response.release_conn()
        status = f"HTTP {response.status} {responses.get(response.status, '')}".rstrip()
        if response.status in REJECTION_STATUSES:
            raise RejectedError(status)
        if not 200 <= response.status < 300:
            raise BusyError(status, _parse_retry_after(response.headers.get("Retry-After", "0")))
