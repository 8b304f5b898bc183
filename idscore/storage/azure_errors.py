"""Translation of the Azure client's exceptions to IdscoreError, with advice on how to fix each."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from azure.core.exceptions import AzureError, DeserializationError
from requests.exceptions import SSLError
from urllib3.exceptions import HTTPError

from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.storage.base import FILE_REPLACED_MESSAGE, TRANSIENT_STATUSES

CREDENTIALS_ADVICE = (
    "set AZURE_STORAGE_ACCOUNT, and AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN "
    "(in a cluster, in the Secret of storage.secretRef, with storage.url an az:// URL)"
)
_ACCESS_DENIED_MESSAGE = f"access denied, or no such account; {CREDENTIALS_ADVICE}"
_WRONG_CREDENTIALS_MESSAGE = (
    "the server rejected the credentials; check that AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN "
    "is this account's and has not expired"
)
_TOKEN_PERMISSIONS_MESSAGE = (
    "access denied; AZURE_STORAGE_SAS_TOKEN must allow read, write, delete and list here"
)
_ARCHIVED_MESSAGE = "the file is in the archive tier; rehydrate it first"
_ERRORS_BY_CODE: dict[str, tuple[type[IdscoreError], str]] = {
    "BlobNotFound": (NotFoundError, "no such file"),
    "ContainerNotFound": (
        InputError,
        "no such container; create it, or check that the URL is az://container/prefix, without the account",
    ),
    "AuthenticationFailed": (IdscoreError, f"{_WRONG_CREDENTIALS_MESSAGE}, and this machine's clock"),
    "InvalidAuthenticationInfo": (IdscoreError, _WRONG_CREDENTIALS_MESSAGE),
    # Azure returns this code for a firewall rejection, and Azurite for any invalid signature.
    "AuthorizationFailure": (IdscoreError, f"{_WRONG_CREDENTIALS_MESSAGE}, and the account's network rules"),
    "AuthorizationPermissionMismatch": (IdscoreError, _TOKEN_PERMISSIONS_MESSAGE),
    "AuthorizationResourceTypeMismatch": (IdscoreError, _TOKEN_PERMISSIONS_MESSAGE),
    "AuthorizationServiceMismatch": (IdscoreError, _TOKEN_PERMISSIONS_MESSAGE),
    "KeyBasedAuthenticationNotPermitted": (
        IdscoreError,
        "the account forbids its keys; set AZURE_STORAGE_SAS_TOKEN to a user delegation SAS instead",
    ),
    "NoAuthenticationInformation": (IdscoreError, _ACCESS_DENIED_MESSAGE),
    "PublicAccessNotPermitted": (IdscoreError, _ACCESS_DENIED_MESSAGE),
    # A private container's response to an anonymous request. NotFoundError would be read as empty state.
    "ResourceNotFound": (IdscoreError, _ACCESS_DENIED_MESSAGE),
    "AccountRequiresHttps": (InputError, "the account accepts only https; correct the endpoint"),
    "ConditionNotMet": (UnavailableError, FILE_REPLACED_MESSAGE),
    # A commit discards every other writer's blocks.
    "InvalidBlockList": (UnavailableError, "another writer replaced the file during the upload; try again"),
    "BlobArchived": (InputError, _ARCHIVED_MESSAGE),
    "BlobBeingRehydrated": (
        UnavailableError,
        "the file is still being rehydrated from the archive tier; try again later",
    ),
    "SnapshotsPresent": (IdscoreError, "the file has snapshots; delete them first"),
}


def _build_unexpected_response_error(url: str, endpoint: str) -> IdscoreError:
    # A gateway in front of a restarting server responds the same way, so the error may be transient.
    return UnavailableError(
        f"{url}: {endpoint} did not respond as an Azure Blob server; "
        "check that it is up, and is the account's blob URL"
    )


def _convert_error(url: str, endpoint: str, error: Exception) -> IdscoreError:
    """Return the IdscoreError for the client exception `error`, without the SAS token."""
    response = getattr(error, "response", None)
    if response is None:
        cause = getattr(error, "inner_exception", None) or error
        reason = re.sub(r"\?\S*", "", str(cause))[:300]  # The query string contains the SAS token.
        if isinstance(cause, SSLError):
            return UnavailableError(
                f"{url}: TLS with {endpoint} failed ({reason}); check that it supports https, "
                "and for a private certificate authority set REQUESTS_CA_BUNDLE to its file"
            )
        return UnavailableError(f"{url}: no response from {endpoint}; check that it is up ({reason})")
    # Report only the error code, because the server's message can quote the request.
    code = response.headers.get("x-ms-error-code")
    if code is None:
        return _build_unexpected_response_error(url, endpoint)
    if code in _ERRORS_BY_CODE:
        error_class, advice = _ERRORS_BY_CODE[code]
        return error_class(f"{url}: {advice}")
    error_class = UnavailableError if response.status_code in TRANSIENT_STATUSES else IdscoreError
    return error_class(f"{url}: {endpoint} returned {response.status_code} {code}")


@contextmanager
def translate_errors(url: str, endpoint: str) -> Iterator[None]:
    """Convert the Azure client's exceptions in the block to an IdscoreError that names `url`.

    The cause is dropped, because Spark logs full tracebacks and the client's errors can quote the SAS token.
    """
    try:
        yield
    except (AzureError, HTTPError) as error:
        raise _convert_error(url, endpoint, error) from None
    except DeserializationError, AttributeError, ValueError:
        # The client raises these for a successful response that lacks a listing or a Content-Range.
        raise _build_unexpected_response_error(url, endpoint) from None
