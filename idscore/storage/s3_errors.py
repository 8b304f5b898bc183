"""Translation of the S3 client's exceptions to IdscoreError, with advice on how to fix each."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import ParseError

from minio.error import InvalidResponseError, S3Error, ServerError
from urllib3.exceptions import HTTPError, SSLError

from idscore.errors import IdscoreError, InputError, NotFoundError, UnavailableError
from idscore.storage.base import FILE_REPLACED_MESSAGE

CREDENTIALS_ADVICE = (
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to a key that may list, read and write here "
    "(in a cluster, in the Secret of storage.secretRef, with storage.url an s3:// URL)"
)
_WRONG_REGION_MESSAGE = "the bucket is in another region; correct storage.region or AWS_REGION"
_ERRORS_BY_CODE: dict[str | None, tuple[type[IdscoreError], str]] = {
    "NoSuchKey": (NotFoundError, "no such file"),
    "NoSuchBucket": (InputError, "no such bucket; create it, or check its name and the endpoint"),
    "InvalidAccessKeyId": (
        IdscoreError,
        "the server does not recognize this AWS_ACCESS_KEY_ID; check the endpoint",
    ),
    "SignatureDoesNotMatch": (IdscoreError, "the server rejected the signature; check AWS_SECRET_ACCESS_KEY"),
    "ExpiredToken": (IdscoreError, "AWS_SESSION_TOKEN has expired; get new credentials"),
    "RequestTimeTooSkewed": (
        UnavailableError,
        "this machine's clock is skewed from the server's; synchronize it",
    ),
    "RequestTimeout": (UnavailableError, "the upload stalled; try again"),
    "AuthorizationHeaderMalformed": (InputError, _WRONG_REGION_MESSAGE),
    "PermanentRedirect": (InputError, _WRONG_REGION_MESSAGE),
    "PreconditionFailed": (UnavailableError, FILE_REPLACED_MESSAGE),
    "InvalidObjectState": (InputError, "the file is in archive storage; restore it first"),
    "AccessDenied": (
        IdscoreError,
        f"access denied; {CREDENTIALS_ADVICE}. Without s3:GetBucketLocation, set the region too",
    ),
}


def _convert_error(url: str, error: S3Error) -> IdscoreError:
    if error.code in _ERRORS_BY_CODE:
        error_class, advice = _ERRORS_BY_CODE[error.code]
        return error_class(f"{url}: {advice}")
    error_class = (
        UnavailableError if error.response.status >= 500 or error.response.status == 429 else IdscoreError
    )
    return error_class(f"{url}: the server returned {error.code}: {error.message}")


@contextmanager
def translate_errors(url: str, endpoint: str) -> Iterator[None]:
    """Convert the S3 client's exceptions in the block to an IdscoreError that names `url`."""
    try:
        yield
    except S3Error as error:
        raise _convert_error(url, error) from error
    except (InvalidResponseError, ServerError, ParseError) as error:
        # A gateway in front of a restarting server responds the same way, so the error may be transient.
        raise UnavailableError(
            f"{url}: {endpoint} did not respond as an S3 server; "
            "check that it is up, and is not the console's port"
        ) from error
    except HTTPError as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, SSLError):
            raise UnavailableError(
                f"{url}: TLS with {endpoint} failed ({reason}); check that it supports https, "
                "and for a private certificate authority set AWS_CA_BUNDLE to its file"
            ) from error
        raise UnavailableError(
            f"{url}: no response from {endpoint}; check that it is up ({reason})"
        ) from error
    except ValueError as error:
        raise InputError(f"{url}: {str(error) or 'expected s3://bucket/key'}") from error
