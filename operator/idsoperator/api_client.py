"""A Kubernetes API client that uses JSON dicts, because the typed models are slower and not needed."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from kubernetes.client import ApiClient
from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError

from idsoperator import metrics
from idsoperator.kinds import JsonObject, ObjectKind, get_kind

TIMEOUT_SECONDS = 30
# Keeps one tenant's objects from exhausting the memory that all tenants share.
MAX_RESPONSE_BYTES = 4 * 2**20
NO_RESPONSE = 0
RBAC_DENIAL = re.compile(r'User "[^"]+" cannot \w+ resource')
JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"


class ApiError(Exception):
    """A failed API request. `code` is the HTTP status, or NO_RESPONSE."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_transient(self) -> bool:
        """Whether the cause is unrelated to the request's content, so that a retry may succeed."""
        if self.code == HTTPStatus.FORBIDDEN:
            # A starting API server denies every request until it has loaded the RBAC roles.
            return bool(RBAC_DENIAL.search(str(self)))
        return self.code >= 500 or self.code in {
            NO_RESPONSE,
            HTTPStatus.UNAUTHORIZED,
            HTTPStatus.TOO_MANY_REQUESTS,
        }


class ListTooLargeError(Exception):
    """A list response exceeds the client's size limit."""


class KubernetesClient:
    """Reads and writes Kubernetes objects. A failed request raises ApiError.

    `get_timeout` is called before each request. It returns the timeout in seconds, or raises to prevent
    the request. A response larger than `max_response_bytes` raises ListTooLargeError.
    """

    def __init__(
        self,
        api_client: ApiClient,
        get_timeout: Callable[[], float] = lambda: TIMEOUT_SECONDS,
        max_response_bytes: int = MAX_RESPONSE_BYTES,
    ) -> None:
        self._api_client = api_client
        self._get_timeout = get_timeout
        self._max_response_bytes = max_response_bytes

    def get(self, kind: ObjectKind, namespace: str | None, name: str) -> JsonObject:
        """Return one object. `namespace` is None for a cluster-scoped kind."""
        return self._read_json(_build_path(kind, namespace, name), {})

    def list(self, kind: ObjectKind, namespace: str | None, selector: str = "") -> list[JsonObject]:
        """Return the objects of `kind` in `namespace` that match the label selector `selector`."""
        items = self._read_json(_build_path(kind, namespace), {"labelSelector": selector})["items"]
        for item in items:
            # managedFields is up to half of an object's size, and an update that omits it preserves it.
            item["metadata"].pop("managedFields", None)
        # List items of built-in kinds omit apiVersion and kind.
        return [{**item, "apiVersion": kind.api_version, "kind": kind.name} for item in items]

    def create(self, body: JsonObject) -> None:
        """Create the object `body`."""
        self._send_write("POST", body, _build_path(get_kind(body), body["metadata"]["namespace"]), body)

    def replace(self, body: JsonObject) -> None:
        """Replace the stored object with `body`."""
        self._send_write("PUT", body, _build_object_path(body), body)

    def replace_status(self, body: JsonObject, status: JsonObject) -> None:
        """Replace the status subresource of `body` with `status`."""
        self._send_write("PUT", body, f"{_build_object_path(body)}/status", {**body, "status": status})

    def patch(self, body: JsonObject) -> None:
        """Patch only the finalizers. The resourceVersion prevents overwriting a concurrent change."""
        metadata = {key: body["metadata"][key] for key in ("finalizers", "resourceVersion")}
        self._send_write("PATCH", body, _build_object_path(body), {"metadata": metadata})

    def delete(self, body: JsonObject) -> None:
        """Delete the object with the uid of `body`, and its dependents in the background."""
        # The default propagation policy of a Job orphans its pods.
        options = {"propagationPolicy": "Background", "preconditions": {"uid": body["metadata"]["uid"]}}
        self._send_write("DELETE", body, _build_object_path(body), options)

    def _read_json(self, path: str, query: JsonObject) -> Any:
        with self._send_request("GET", path, query, self._get_timeout()) as response:
            content = response.read(self._max_response_bytes + 1)
            if len(content) > self._max_response_bytes:
                plural, max_mebibytes = path.rpartition("/")[2], self._max_response_bytes >> 20
                raise ListTooLargeError(f"The list of {plural} exceeds {max_mebibytes} MiB.")
        metrics.API_READS.inc()
        return json.loads(content)

    def _send_write(self, method: str, target: JsonObject, path: str, body: JsonObject) -> None:
        timeout_seconds = self._get_timeout()
        # The server applies the timeout too, so that the write cannot complete in the next leader's term.
        query, outcome = {"timeout": f"{timeout_seconds:.3f}s"}, "ok"
        try:
            with self._send_request(method, path, query, timeout_seconds, body) as response:
                response.read()
        except ApiError as error:
            outcome = str(error.code or "unanswered")
            raise
        finally:
            metrics.API_WRITES.labels(method, target["kind"], outcome).inc()

    @contextmanager
    def _send_request(
        self,
        method: str,
        path: str,
        query: JsonObject,
        timeout_seconds: float,
        body: JsonObject | None = None,
    ) -> Iterator[HTTPResponse]:
        request = self._api_client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": JSON, "Content-Type": MERGE_PATCH if method == "PATCH" else JSON},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            # Closing a fully read response leaves its connection open for reuse.
            with self._api_client.call_api(*request, _request_timeout=timeout_seconds).response as response:
                if response.status >= 400:
                    content = response.read().decode()
                    message = json.loads(content)["message"] if content.startswith("{") else content
                    raise ApiError(response.status, message)
                yield response
        except HTTPError as error:
            raise ApiError(NO_RESPONSE, f"no response from the API server: {error}") from error


def _build_path(kind: ObjectKind, namespace: str | None, *name: str) -> str:
    prefix = "/apis" if "/" in kind.api_version else "/api"
    scope = ["namespaces", namespace] if namespace else []
    return "/".join([prefix, kind.api_version, *scope, kind.plural, *name])


def _build_object_path(body: JsonObject) -> str:
    return _build_path(get_kind(body), body["metadata"]["namespace"], body["metadata"]["name"])
