"""Errors that a user can act on. Commands and statuses report their message without a traceback."""


class IdscoreError(Exception):
    """Base class of idscore's errors. Retrying does not help, except for UnavailableError."""


class InputError(IdscoreError):
    """A file or a spec is invalid. The message names it, the location in it and the cause."""


class NotFoundError(InputError):
    """No file exists at a URL."""


class NewerFormatError(InputError):
    """Stored data has the format version of a later release, so it is neither read nor modified."""


class UnavailableError(IdscoreError):
    """A storage server or another service did not respond. A retry may succeed."""


class InputWarning(UserWarning):
    """The Python warning for a condition that the commands print as a warning."""
