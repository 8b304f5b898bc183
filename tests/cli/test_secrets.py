"""No output contains a password, or a substring of it, from the training or live traffic."""

import asyncio
import json
import re

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from idscore.api.serving import HttpScoringSettings, ServingSettings
from idscore.artifacts.repository import Artifact
from idscore.detection.bundle import Bundle
from idscore.service.http.app import create_app
from idscore.service.metrics import ServiceMetrics
from idscore.storage.router import Storage
from tests.tables import generate_traffic, run_idscore, write_manifest

PASSWORD = "QzXjWvKqZyJx"
PASSWORD_TRIGRAMS = re.compile(
    "|".join(PASSWORD[offset : offset + 3] for offset in range(len(PASSWORD) - 2)), re.IGNORECASE
)
MALFORMED_FILES = {
    "number.csv": "duration,rate,size,note\n" + "1,2,3,ok\n" * 3000 + f"1,2,{PASSWORD},ok\n",
    "ragged.csv": f"duration,rate,size\n1,2,3\n1,2,3,{PASSWORD}\n1,2,3\n",
    "quote.csv": f'duration,rate,size,note\n1,2,3,ok\n1,2,3,"{PASSWORD}\n1,2,3,ok\n',
    "time.csv": f"start,src_ip,size\n{PASSWORD},10.0.0.1,3\n",
    "protocol.log": f"#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tconn_state\n"
    f"1\tC\t10.0.0.1\t1\t10.0.0.2\t2\t{PASSWORD}\tS0\n",
    "lines.json": f'{{"size": 1}}\n{{"size": {PASSWORD}}}\n{{"size": 1}}\n',
}


def train_and_collect_output(directory, sources):
    """Train on `sources`. Return the detector's URL, and the concatenated output, manifests and report."""
    tree = {"maxDepth": 0, "modelTemplate": {"candidates": ["boosted"]}}
    result = run_idscore("run", write_manifest(directory / "a.yaml", sources, tree=tree))
    (url,) = map(str, directory.glob("store/detectors/*/manifest-*"))
    manifests = [path.read_text() for path in directory.glob("store/*/*/manifest-*")]
    return url, "".join(
        [result.stdout, result.stderr, *manifests, Artifact.open(Storage(), url).read("report.html").decode()]
    )


@pytest.fixture(scope="module")
def trained_table(tmp_path_factory):
    """The table's path, the detector's URL and the training output.

    Only the password identifies attacks: in the payload for one family, and in a string column for the other.
    """
    directory, rows = tmp_path_factory.mktemp("secrets"), generate_traffic(1500, payloads=True)
    labels = generate_traffic(1500, seed=1)["label"].to_pylist()
    columns = {
        **{name: rows[name] for name in ("duration", "rate", "size")},
        "src_payload": [f"GET /?p={PASSWORD * (label == 'injection')} HTTP".encode() for label in labels],
        "note": [PASSWORD if label == "Flood" else "ok" for label in labels],
        "label": labels,
    }
    pq.write_table(pa.table(columns), directory / "rows.parquet")
    return directory / "rows.parquet", *train_and_collect_output(directory, [{"url": "rows.parquet"}])


def test_evidence_cites_payload_and_string_columns_without_content(trained_table, tmp_path):
    path, model, training_output = trained_table
    result, repeated_result = (run_idscore("detect", model, path) for _ in range(2))
    assert "src_payload bytes" in result.stdout and "note holds unusual text" in result.stdout
    assert result.stdout == repeated_result.stdout
    assert not PASSWORD_TRIGRAMS.search(training_output + result.stdout + result.stderr)
    manifest = write_manifest(tmp_path / "a.yaml", [{"url": "-"}], detector={"showPayloads": True})
    lines_with_payloads = run_idscore("detect", model, path, "--manifest", manifest).stdout.splitlines()
    assert sum(bool(PASSWORD_TRIGRAMS.search(line)) for line in lines_with_payloads) >= 2


def test_malformed_row_error_names_file_without_content(trained_table, tmp_path):
    for name, content in MALFORMED_FILES.items():
        (tmp_path / name).write_text(content)
    for name in MALFORMED_FILES:
        result = run_idscore("detect", trained_table[1], tmp_path / name, status=1)
        assert name in result.stderr and not PASSWORD_TRIGRAMS.search(result.stdout + result.stderr), (
            result.stderr
        )


def test_http_responses_and_metrics_omit_request_content(trained_table):
    bundle = Bundle.open(Storage(), trained_table[1])
    app = create_app(
        bundle,
        HttpScoringSettings(),
        "t",
        ServiceMetrics(bundle, ServingSettings()),
        lambda: True,
        lambda: True,
    )
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    row = {"duration": 1, "rate": 2, "size": 3, "note": PASSWORD, "src_payload": PASSWORD.encode().hex()}
    rows = [row, *({**row, name: PASSWORD} for name in ("size", "src_payload", "start", "src_port"))]
    bodies = [(json.dumps([record]), "application/json") for record in rows]
    bodies += [(json.dumps([row, {**row, "size": PASSWORD}]), "application/json")]
    bodies += [(content, "text/plain") for content in MALFORMED_FILES.values()]
    responses = [
        asyncio.run(
            client.post(
                "/v1/score", content=body, headers={"Authorization": "Bearer t", "Content-Type": content_type}
            )
        )
        for body, content_type in bodies
    ]
    assert responses[0].status_code == 200 and {response.status_code for response in responses[1:]} == {422}
    for response in [*responses, asyncio.run(client.get("/metrics"))]:
        assert not PASSWORD_TRIGRAMS.search(response.text) and row["src_payload"] not in response.text, (
            response.text
        )


def test_log_alert_reports_line_number_without_content(tmp_path):
    def format_log_lines(message, line_count):
        return "".join(
            f"Jan  6 09:00:00 gate sshd[7]: {message} {' a' * (index % 19)}{' b' * (index // 19)}\n"
            for index in range(line_count)
        )

    benign_message, attack_message = "Accepted publickey for ann", f"Invalid user {PASSWORD} from"
    (tmp_path / "usual.log").write_text(format_log_lines(benign_message, 400))
    (tmp_path / "typed.log").write_text(format_log_lines(attack_message, 100))
    (tmp_path / "live.log").write_text(
        format_log_lines(benign_message, 5) + "\n" + format_log_lines(attack_message, 1)
    )
    model, training_output = train_and_collect_output(
        tmp_path, [{"url": "usual.log", "label": "benign"}, {"url": "typed.log", "label": "guess"}]
    )
    result = run_idscore("detect", model, tmp_path / "live.log")
    alert_metadata = [json.loads(line)["alert"]["metadata"] for line in result.stdout.splitlines()]
    assert [metadata["source_line"] for metadata in alert_metadata if metadata["family"] == ["guess"]] == [
        ["7"]
    ]
    assert not PASSWORD_TRIGRAMS.search(training_output + result.stdout + result.stderr)
