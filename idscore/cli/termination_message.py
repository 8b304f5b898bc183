"""A pod's termination message, from which the operator reads the pod's result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from idscore.errors import IdscoreError, UnavailableError

EXIT_RETRYABLE, EXIT_PERMANENT = 1, 3


def write_termination_message(message: str) -> None:
    """Write `message` to $IDSCORE_TERMINATION_LOG, by default /dev/termination-log."""
    Path(os.environ.get("IDSCORE_TERMINATION_LOG", "/dev/termination-log")).write_text(message, "utf-8")


@contextmanager
def report_failure_and_exit() -> Iterator[None]:
    """Catch an IdscoreError in the block, write it as a FailureMessage, and exit the process."""
    from idscore.api.stage_request import FailureMessage

    try:
        yield
    except IdscoreError as error:
        is_retryable = isinstance(error, UnavailableError)
        print(f"idscore: {error}", file=sys.stderr)
        truncated_message = str(error).encode()[:900].decode(errors="ignore")
        write_termination_message(
            FailureMessage(error=truncated_message, retryable=is_retryable).model_dump_json()
        )
        sys.exit(EXIT_RETRYABLE if is_retryable else EXIT_PERMANENT)
