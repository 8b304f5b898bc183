"""The source, detector and alert format in CONTRIBUTING.md, applied to a copy of the package."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from idscore.storage.router import Storage
from tests.docs.blocks import ROOT, list_blocks
from tests.polling import wait_until
from tests.service.process import build_pod_environment, read_metric, run_service_process
from tests.service.traffic import read_alert_lines, rotate_capture, run_detect


def apply_diff(path, diff):
    lines = diff.splitlines()
    old, new = ("\n".join(line[1:] for line in lines if not line.startswith(marker)) for marker in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def checkout(model, tmp_path_factory):
    """A patched copy of the package. It depends on `model` so that it includes the compiled kernels."""
    directory = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "idscore", directory / "idscore")
    examples = list_blocks("CONTRIBUTING.md", tag="test=tests/docs/test_extension_examples.py")
    assert [block.language for block in examples] == ["python", "diff"] * 3
    for block in examples:
        name, _, code = block.code.removeprefix("# ").partition("\n")
        if block.language == "diff":
            apply_diff(directory / name, code)
        else:
            (directory / name).write_text(code)
    return directory


def insert_chunks(path, chunks):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS chunks (data BLOB)")
        database.executemany("INSERT INTO chunks VALUES (?)", [[chunk] for chunk in chunks])


def test_examples_give_the_same_alerts_in_detect_and_in_a_restarted_service(
    checkout, model, synthetic_directory, tmp_path
):
    database, variables = tmp_path / "traffic.db", {"PYTHONPATH": str(checkout)}
    url, sink = f"sqlite://{database}", {"url": str(tmp_path / "alerts"), "format": "brief"}
    first_chunk, *later_chunks = rotate_capture(synthetic_directory / "live.pcap", 3)

    def start_service(flush_after):
        settings = {"inputs": [{"url": url}], "sinks": [sink], "flushAfter": flush_after, "pollInterval": 1}
        environment = build_pod_environment(str(tmp_path / "store"), **settings)
        return run_service_process(tmp_path, model, **environment, **variables)

    insert_chunks(database, [first_chunk])
    with start_service(flush_after=3600):
        wait_until(lambda: list(tmp_path.glob("store/**/streams/*.zip")), 600)
    insert_chunks(database, later_chunks)

    result = run_detect(model, url, "--format", "brief", cwd=checkout, env=os.environ | variables, check=True)
    expected = sorted(result.stdout.splitlines())
    alerts = list(map(json.loads, expected))
    assert {"new-port", "port-scan"} <= {alert["family"] for alert in alerts}
    assert all(
        alert["evidence"][0].startswith("first flow to") for alert in alerts if alert["family"] == "new-port"
    )

    with start_service(flush_after=2) as (_, http):
        wait_until(lambda: sorted(read_alert_lines(Storage(), sink["url"])) == expected)
        assert read_metric(http, "idscore_files_total") == len(later_chunks)
