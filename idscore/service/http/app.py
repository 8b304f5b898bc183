"""The HTTP routes: liveness and readiness probes, metrics, and token-authenticated scoring."""

import asyncio
import hmac
import logging
import time
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client.exposition import choose_encoder
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from idscore.api.serving import TOKEN_VARIABLE, HttpScoringSettings
from idscore.detection.bundle import Bundle
from idscore.errors import InputError
from idscore.service.http.request_parser import RequestTooLargeError
from idscore.service.http.responses import ERROR_DESCRIPTIONS, ErrorResponse, Scores
from idscore.service.http.scoring import ARROW_MEDIA_TYPE, JSON_MEDIA_TYPE, score_request
from idscore.service.metrics import HTTP_SOURCE, ServiceMetrics
from idscore.service.workers import format_unexpected_error

log = logging.getLogger(__name__)

UPLOAD_TIMEOUT_SECONDS = 60

_BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
_JSON_CONTENT = {"schema": {"type": "array", "items": {"type": "object"}}}
_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": _BINARY_CONTENT,
        ARROW_MEDIA_TYPE: _BINARY_CONTENT,
        JSON_MEDIA_TYPE: _JSON_CONTENT,
    },
}
_TEXT_ROUTE_OPTIONS: dict[str, Any] = {"response_class": PlainTextResponse}
_PROBE_ROUTE_OPTIONS = {
    **_TEXT_ROUTE_OPTIONS,
    "responses": {503: {"description": "The check failed.", "content": {"text/plain": {}}}},
}
_SCORE_ROUTE_OPTIONS: dict[str, Any] = {
    "openapi_extra": {"requestBody": _REQUEST_BODY},
    "response_model": Scores,
    "responses": {
        code: {"model": ErrorResponse, "description": description}
        for code, description in ERROR_DESCRIPTIONS.items()
    },
}

BearerCredentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body. Raise if it exceeds `max_bytes`, or takes longer than UPLOAD_TIMEOUT_SECONDS."""
    size_error = RequestTooLargeError(f"the request is larger than {max_bytes} bytes")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise size_error
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"the body did not arrive within {UPLOAD_TIMEOUT_SECONDS} s") from None
    return bytes(body)


def _build_probe_response(is_passing: bool, failure_message: str) -> Response:
    return PlainTextResponse("ok") if is_passing else PlainTextResponse(failure_message, 503)


def _check_bearer_token(credentials: HTTPAuthorizationCredentials | None, token: str) -> None:
    """Raise HTTP 403 if `token` is empty, and HTTP 401 if `credentials` do not match it."""
    if not token:
        raise HTTPException(403, f"HTTP scoring is disabled until {TOKEN_VARIABLE} is set")
    if not credentials or not hmac.compare_digest(credentials.credentials.encode(), token.encode()):
        raise HTTPException(401, "the bearer token is missing or invalid", {"WWW-Authenticate": "Bearer"})


def _to_http_exception(error: Exception) -> HTTPException:
    """Map `error` to an HTTP status. An unexpected error is logged, and its message is not returned."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, InputError):
        return HTTPException(413 if isinstance(error, RequestTooLargeError) else 422, str(error))
    log.error("a request failed: %s", format_unexpected_error(error))
    return HTTPException(500, "scoring failed; see the service's log for the error location")


def create_app(
    bundle: Bundle,
    limits: HttpScoringSettings,
    token: str,
    metrics: ServiceMetrics,
    is_healthy: Callable[[], bool],
    is_ready: Callable[[], bool],
) -> FastAPI:
    """Create the application. An empty `token` disables scoring; the probes call the two predicates."""
    # Swagger UI and ReDoc are disabled, because they load scripts from the internet.
    app = FastAPI(title="idscore", version=version("idscore"), docs_url=None, redoc_url=None)
    semaphore = asyncio.Semaphore(limits.max_concurrent_requests)
    for code in (200, *ERROR_DESCRIPTIONS, 500):
        metrics.requests.labels(code)

    def score_body(body: bytes, media_type: str) -> bytes:
        scores = score_request(bundle, body, media_type, limits)
        metrics.record_scored_batch(
            HTTP_SOURCE, Counter(record["cluster"] for record in scores["records"]), scores["skipped"]
        )
        return to_json(scores, inf_nan_mode="null")

    # Each route's `name` determines its summary and operation id in the OpenAPI document.
    @app.post("/v1/score", name="score", **_SCORE_ROUTE_OPTIONS)
    async def handle_score_request(request: Request, credentials: BearerCredentials) -> Response:
        """Score a capture, a flow table, or JSON or Arrow rows. The response has one row per record."""
        start_time = time.perf_counter()
        try:
            _check_bearer_token(credentials, token)
            if semaphore.locked():
                raise HTTPException(
                    429,
                    f"concurrent request limit {limits.max_concurrent_requests} reached",
                    {"Retry-After": "1"},
                )
            async with semaphore:
                body = await _read_body(request, limits.max_request_bytes)
                media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
                response_body = await run_in_threadpool(score_body, body, media_type)
        except Exception as error:
            http_exception = _to_http_exception(error)
            metrics.requests.labels(http_exception.status_code).inc()
            raise http_exception from None
        metrics.requests.labels(200).inc()
        metrics.request_seconds.observe(time.perf_counter() - start_time)
        return Response(response_body, media_type=JSON_MEDIA_TYPE)

    @app.get("/healthz", name="healthz", **_PROBE_ROUTE_OPTIONS)
    async def check_liveness() -> Response:
        """Return 503 if reading or delivery has stopped making progress."""
        return _build_probe_response(is_healthy(), "stalled")

    @app.get("/readyz", name="readyz", **_PROBE_ROUTE_OPTIONS)
    async def check_readiness() -> Response:
        """Return 200 from when the model is warmed up and the checkpoints are loaded, until shutdown."""
        return _build_probe_response(is_ready(), "starting or stopping")

    @app.get("/metrics", name="prometheus", **_TEXT_ROUTE_OPTIONS)
    def export_metrics(request: Request) -> Response:
        """Return the Prometheus metrics."""
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.registry), media_type=media_type)

    return app
