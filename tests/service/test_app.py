import asyncio
import gzip
import json

import httpx
import jsonschema
import pyarrow as pa
import pytest

from idscore.api.serving import HttpScoringSettings, ServingSettings
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.service.http.app import create_app
from idscore.service.http.request_parser import parse_json_rows
from idscore.service.http.responses import Scores
from idscore.service.http.scoring import ARROW_MEDIA_TYPE, JSON_MEDIA_TYPE
from idscore.service.metrics import ServiceMetrics
from idscore.storage.router import Storage
from idscore.writers.table_writer import write_table
from tests.service.traffic import rotate_capture, serialize_arrow_stream

AUTHORIZATION_HEADER = {"Authorization": "Bearer sesame"}


def create_client(bundle, token="sesame", is_passing=True, **limits):
    app = create_app(
        bundle,
        HttpScoringSettings(**limits),
        token,
        ServiceMetrics(bundle, ServingSettings()),
        lambda: is_passing,
        lambda: is_passing,
    )
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


def post_body(client, body, media_type="application/octet-stream", headers=AUTHORIZATION_HEADER):
    return asyncio.run(
        client.post("/v1/score", content=body, headers={**headers, "Content-Type": media_type})
    )


@pytest.fixture(scope="module")
def capture(synthetic_directory):
    return rotate_capture(synthetic_directory / "live.pcap", 3)[1]


@pytest.fixture(scope="module")
def batches(bundle, capture, tmp_path_factory):
    path = tmp_path_factory.mktemp("request") / "capture"
    path.write_bytes(capture)
    return list(
        read_batches(
            Storage(), resolve_inputs(Storage(), [str(path)]), bundle.reader_settings, ReadStatistics()
        )
    )


@pytest.mark.parametrize(("is_passing", "expected_status"), [(True, 200), (False, 503)])
def test_probes_require_no_token(bundle, is_passing, expected_status):
    for path in ("/healthz", "/readyz"):
        assert (
            asyncio.run(create_client(bundle, is_passing=is_passing).get(path)).status_code == expected_status
        )


def test_scoring_is_disabled_without_token_and_rejects_wrong_token(bundle, capture):
    assert post_body(create_client(bundle, token=""), capture).status_code == 403
    assert post_body(create_client(bundle), capture, headers={}).status_code == 401
    assert (
        post_body(create_client(bundle), capture, headers={"Authorization": "Bearer other"}).status_code
        == 401
    )


def test_capture_arrow_and_json_requests_return_bundle_scores(bundle, capture, batches, tmp_path):
    scores = [score for batch in batches for score in bundle.score(batch).score]
    write_table(Storage(), str(tmp_path / "flows.jsonl"), batches, batches[0].schema)
    rows = f"[{','.join((tmp_path / 'flows.jsonl').read_text().splitlines())}]"
    for body, media_type in (
        (capture, ""),
        (serialize_arrow_stream(pa.Table.from_batches(batches)), ARROW_MEDIA_TYPE),
        (rows, JSON_MEDIA_TYPE),
    ):
        response = post_body(create_client(bundle), body, media_type).json()
        assert Scores.model_validate(response).model == bundle.version
        assert [record["score"] for record in response["records"]] == pytest.approx(scores, abs=1e-3)
        assert response["records"][0].keys() == {
            *("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "community_id"),
            *("score", "alert", "family", "cluster"),
        }


def test_request_above_byte_or_record_limit_returns_413(bundle, capture):
    async def stream_chunks():
        yield capture

    assert post_body(create_client(bundle, max_request_bytes=1024), capture).status_code == 413
    assert post_body(create_client(bundle, max_request_bytes=1024), stream_chunks()).status_code == 413
    assert post_body(create_client(bundle, max_records=10), capture).status_code == 413


def test_request_above_concurrency_limit_returns_429_until_capacity_is_free(bundle):
    async def collect_statuses():
        client = create_client(bundle, max_concurrent_requests=1)
        upload_started, upload_released = asyncio.Event(), asyncio.Event()

        async def stream_blocked_body():
            upload_started.set()
            await upload_released.wait()
            yield b"[]"

        def send_json(body):
            return client.post(
                "/v1/score", content=body, headers={**AUTHORIZATION_HEADER, "Content-Type": JSON_MEDIA_TYPE}
            )

        blocked_request = asyncio.create_task(send_json(stream_blocked_body()))
        await upload_started.wait()
        rejected = await send_json(b"[]")
        upload_released.set()
        return [
            response.status_code for response in (rejected, await blocked_request, await send_json(b"[]"))
        ]

    assert asyncio.run(collect_statuses()) == [429, 200, 200]


@pytest.mark.parametrize(
    ("body", "media_type", "cause"),
    [
        (b"", "", "empty"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0), "", "compressed"),
        (b"colour,weight\nred,1\n", "text/csv", "duration"),
        (b"[{", JSON_MEDIA_TYPE, "not valid JSON"),
        (b'{"a": 1}', JSON_MEDIA_TYPE, "array of objects"),
        (b'[{"a": 1}, {"b": 1}]', JSON_MEDIA_TYPE, "record 2"),
        (b'[{"a": 1}, {"a": "x"}]', JSON_MEDIA_TYPE, "'a'"),
        (b'[{"a": 1}, {"a": {"b": 1}}]', JSON_MEDIA_TYPE, "'a'"),
        (b"[{}]", JSON_MEDIA_TYPE, "no fields"),
        (b'[{"src_payload": "GET"}]', JSON_MEDIA_TYPE, "hexadecimal"),
        (b"PAR1 and so on", "", "Parquet"),
        (serialize_arrow_stream(pa.table({"a": [[1]]})), ARROW_MEDIA_TYPE, "numbers, text or bytes"),
        (b"not Arrow", ARROW_MEDIA_TYPE, "Arrow"),
    ],
)
def test_invalid_body_returns_422_with_cause(bundle, body, media_type, cause):
    response = post_body(create_client(bundle), body, media_type)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


@pytest.mark.parametrize("value", [None, "text", [1], {"a": 1}, 1e308, -1, True])
def test_arbitrary_json_value_never_causes_server_error(bundle, batches, value):
    [valid_row] = batches[0][:1].drop_columns(["start", "end"]).to_pylist()
    valid_row |= {"src_payload": "", "dst_payload": ""}
    client = create_client(bundle)
    for name in ("duration", "state", "protocol", "dst_port", "src_port", "src_ip", "src_payload", "start"):
        assert post_body(client, json.dumps([{**valid_row, name: value}]), JSON_MEDIA_TYPE).status_code in (
            200,
            422,
        ), name


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
@pytest.mark.parametrize("version", [pa.ipc.MetadataVersion.V4, pa.ipc.MetadataVersion.V5])
def test_compressed_arrow_buffers_are_rejected(bundle, batches, codec, version):
    body = serialize_arrow_stream(pa.Table.from_batches(batches), compression=codec, metadata_version=version)
    response = post_body(create_client(bundle), body, ARROW_MEDIA_TYPE)
    assert response.status_code == 422
    assert "compressed" in response.json()["detail"]


def test_shared_arrow_bytes_count_once_per_reference_towards_limit(bundle):
    indices, value = pa.array([0] * 100, pa.int8()), pa.array([bytes(1000)])
    view = value.cast(pa.binary_view())
    views = pa.Array.from_buffers(
        view.type, 100, [None, pa.py_buffer(bytes(view.buffers()[1]) * 100), view.buffers()[2]]
    )
    for column in (
        views,
        *(pa.DictionaryArray.from_arrays(indices, dictionary) for dictionary in (value, view)),
    ):
        body = serialize_arrow_stream(pa.table({"src_payload": column}))
        assert len(body) < 10_000
        assert (
            post_body(create_client(bundle, max_request_bytes=10_000), body, ARROW_MEDIA_TYPE).status_code
            == 413
        )


def test_alternative_arrow_types_give_identical_scores(bundle, batches):
    rows = pa.Table.from_batches(batches)[:40]
    alternative_types = {
        pa.string(): pa.string_view(),
        pa.binary(): pa.large_binary(),
        pa.int32(): pa.decimal128(12, 0),
    }
    fields = [field.with_type(alternative_types.get(field.type, field.type)) for field in rows.schema]
    recast = rows.cast(pa.schema(fields))
    recast = recast.drop_columns("state").append_column(
        "state", rows["state"].cast(pa.string()).cast(pa.string_view())
    )
    results = [
        post_body(create_client(bundle), serialize_arrow_stream(table), ARROW_MEDIA_TYPE).json()["records"]
        for table in (rows, recast)
    ]
    assert results[0] == results[1]


def test_score_is_independent_of_earlier_requests_and_batching(bundle, batches, capture):
    rows, client = pa.Table.from_batches(batches)[:40], create_client(bundle)
    batch_records = post_body(client, serialize_arrow_stream(rows), ARROW_MEDIA_TYPE).json()["records"]
    post_body(client, capture)
    single_records = [
        post_body(client, serialize_arrow_stream(rows[index : index + 1]), ARROW_MEDIA_TYPE).json()[
            "records"
        ][0]
        for index in range(len(rows))
    ]
    assert single_records == batch_records


def test_parse_json_rows_accepts_any_key_order():
    (batch,) = parse_json_rows(b'[{"a": 1, "b": "x"}, {"b": "y", "a": 2}]', HttpScoringSettings())
    assert batch.to_pydict() == {"a": [1, 2], "b": ["x", "y"]}


def test_requests_are_counted_by_status(bundle, capture):
    client = create_client(bundle)
    records = len(post_body(client, capture).json()["records"])
    post_body(client, capture, headers={})
    post_body(client, b"[{", JSON_MEDIA_TYPE)
    lines = asyncio.run(client.get("/metrics")).text.splitlines()
    assert {f'idscore_http_requests_total{{code="{code}"}} 1.0' for code in (200, 401, 422)} <= set(lines)
    assert f'idscore_records_total{{source="http"}} {records}.0' in lines
    assert f'idscore_model_info{{version="{bundle.version}"}} 1.0' in lines


def test_unexpected_error_omits_payload_from_log_and_response(bundle, capture, monkeypatch, caplog):
    monkeypatch.setattr(type(bundle), "score", lambda self, batch: int("hunter2"))
    response = post_body(create_client(bundle), capture)
    assert response.status_code == 500
    assert "ValueError" in caplog.text
    assert "hunter2" not in caplog.text + response.text


def test_responses_match_openapi_schemas(bundle, capture):
    client = create_client(bundle)
    openapi = asyncio.run(client.get("/openapi.json")).json()
    responses = openapi["paths"]["/v1/score"]["post"]["responses"]
    for response in (
        post_body(client, capture),
        post_body(client, b""),
        post_body(client, capture, headers={}),
    ):
        schema = responses[str(response.status_code)]["content"][JSON_MEDIA_TYPE]["schema"] | openapi
        jsonschema.validate(response.json(), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({}, schema)
