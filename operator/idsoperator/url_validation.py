"""The URL policy for specs on a cluster, which the CRDs' CEL rules and the operator both enforce.

Local paths are rejected: a pod's disk is deleted with the pod, and can contain a service account token.
Only a sink may have an http(s) URL, or "-" for standard output. The CEL rules also reject unknown schemes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from idscore.api.common import build_cel_validation
from idsoperator.kinds import JsonObject

URL_FIELDS = {"url", "labelsFrom", "verdictsFrom"}
# The API server estimates a CEL rule's cost from the maximum length of its input.
MAX_URL_LENGTH = 2048
STORE_SCHEME_PATTERN = "s3|az"
HTTP_SCHEME_PATTERN = "(?i:https?)"
STDOUT_URL = "-"


@dataclass(frozen=True)
class _UrlRule:
    """The URLs that a field accepts, as a CEL validation and as the operator's check."""

    is_sink: bool
    cel_message: str

    def to_cel_validation(self) -> JsonObject:
        schemes = f"{STORE_SCHEME_PATTERN}|{HTTP_SCHEME_PATTERN}" if self.is_sink else STORE_SCHEME_PATTERN
        stdout_clause = f"self == '{STDOUT_URL}' || " if self.is_sink else ""
        return build_cel_validation(f"{stdout_clause}self.matches('^({schemes})://')", self.cel_message)

    def find_error(self, url: str) -> str | None:
        if _is_local_path(url) and not (self.is_sink and url == STDOUT_URL):
            return f"{url!r} is a local path. On a cluster, use a store's URL."
        if re.match(f"{HTTP_SCHEME_PATTERN}://", url, re.ASCII) and not self.is_sink:
            return "only a sink accepts an http(s) URL. Use a store's URL, such as s3://bucket/prefix."
        return None


_STORE_RULE = _UrlRule(
    is_sink=False,
    cel_message="on a cluster, give a store's URL, as s3://bucket/prefix or az://container/prefix",
)
_SINK_RULE = _UrlRule(
    is_sink=True,
    cel_message="on a cluster, give a store's URL, a webhook's http(s) URL, or - for standard output",
)


def add_url_rules(schema: JsonObject, path: str = "spec") -> None:
    """Add a CEL rule and a maximum length to each URL field of the OpenAPI `schema` at `path`, in place."""
    for name, field in schema.get("items", schema).get("properties", {}).items():
        field_path = f"{path}.{name}"
        if name in URL_FIELDS and field.get("type") == "string":
            field |= {"maxLength": MAX_URL_LENGTH, **_get_url_rule(field_path).to_cel_validation()}
        else:
            add_url_rules(field, field_path)


def find_url_errors(value: Any, path: str = "spec") -> Iterator[str]:
    """Yield an error message for each disallowed URL in the JSON `value` at `path`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            field_path = f"{path}.{key}"
            if key not in URL_FIELDS or not isinstance(item, str):
                yield from find_url_errors(item, field_path)
            elif error := _get_url_rule(field_path).find_error(item):
                yield f"{field_path}: {error}"


def _get_url_rule(field_path: str) -> _UrlRule:
    return _SINK_RULE if field_path.startswith("spec.sinks.") else _STORE_RULE


def _is_local_path(url: str) -> bool:
    scheme, separator, _ = url.partition("://")
    return not (separator and scheme.isalnum()) or scheme == "file"
