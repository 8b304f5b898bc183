"""The sinks for standard output and for a store, and the creation of all sinks from their specs."""

import os
import sys
from collections.abc import Sequence

from idscore.api.serving import SinkSpec, get_authorization_variable
from idscore.errors import InputError, UnavailableError
from idscore.service.delivery.base import Alert, Sink, get_alert_file_name, join_lines
from idscore.service.delivery.webhook import WebhookSink
from idscore.storage.router import Storage, canonicalize_url, join_url

STDOUT = "-"
_STORE_SCHEMES = ("s3", "az", "file")


class StandardOutputSink(Sink):
    """Writes alerts to standard output."""

    def __init__(self, format_name: str) -> None:
        super().__init__("standard output", STDOUT, format_name)

    def deliver(self, alerts: Sequence[Alert]) -> None:
        try:
            sys.stdout.buffer.write(join_lines(alerts))
            sys.stdout.buffer.flush()
        except OSError as error:
            raise UnavailableError(error.strerror) from error


class StoreSink(Sink):
    """Writes each batch as a file in the directory or prefix `url`."""

    def __init__(self, storage: Storage, url: str, format_name: str = "eve") -> None:
        super().__init__(url, url, format_name)
        self._storage = storage

    def deliver(self, alerts: Sequence[Alert]) -> None:
        self._storage.write(join_url(self.key, get_alert_file_name(alerts)), join_lines(alerts))


def _create_webhook_sink(spec: SinkSpec, index: int) -> WebhookSink:
    name, variable = f"webhook {index}", get_authorization_variable(index)
    # A Secret that was created from a file often ends in a newline.
    authorization = os.environ.get(variable, "").strip()
    if spec.secret_ref and not authorization:
        raise InputError(f"{name}: it has a secretRef, but {variable} is unset or empty")
    # One Splunk URL with two tokens is two sinks.
    key = f"{spec.url} {spec.secret_ref.name if spec.secret_ref else ''}"
    return WebhookSink(name, key, spec.format, spec.url, authorization)


def _create_sink(storage: Storage, spec: SinkSpec, index: int) -> Sink:
    scheme, separator, _ = spec.url.partition("://")
    if separator and scheme.lower() in ("http", "https"):
        return _create_webhook_sink(spec, index)
    if separator and scheme not in _STORE_SCHEMES:
        raise InputError(f"sink {index}: expected a directory, an object store prefix, an http(s) URL or -")
    if spec.secret_ref:
        raise InputError(f"sink {index}: only a webhook takes a secretRef")
    if spec.url == STDOUT:
        return StandardOutputSink(spec.format)
    return StoreSink(storage, canonicalize_url(spec.url), spec.format)


def create_sinks(storage: Storage, specs: Sequence[SinkSpec]) -> list[Sink]:
    """Return a sink for each distinct destination in `specs`, or standard output if there is none."""
    sinks_by_key: dict[str, Sink] = {}
    for index, spec in enumerate(specs or [SinkSpec(url=STDOUT)]):
        sink = _create_sink(storage, spec, index)
        sinks_by_key.setdefault(sink.key, sink)
    return list(sinks_by_key.values())
