"""The manual's commands and manifests, run on synthetic files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import idscore
from idscore.api.manifests import Manifests, load_manifests
from idscore.engines.local import LocalEngine
from idscore.stages.pipeline import run_pipeline
from tests.docs.blocks import find_block, list_blocks, list_pages
from tests.docs.specs import expand_fragment, is_fragment
from tests.service.receiver import run_receiver
from tests.storage.servers import find_free_port
from tests.tables import write_manifest

PRELUDE = Path(__file__).with_name("prelude.sh")

EXPECTED_OUTPUT = {
    "README.md": '"IDSCORE scan"',
    "docs/alerts.md": r"Suppressed by scanner: [1-9]",
    "docs/evaluation.md": '"recall"',
    "docs/feedback.md": "1 incident cleared",
    "docs/gate.md": "No worse",
    "docs/inputs.md": "anomaly: 1 incident",
    "docs/retention.md": "Removed",
    "docs/service.md": '"family"',
}
"""A pattern that the output of each page's commands must match."""

LONG_PAGES = ("docs/gate.md", "docs/inputs.md")
"""These pages train models, and fast tests elsewhere cover the same features."""

EXAMPLE_INCIDENT = "278a5b977256c01ab246dd88"

EXPECTED_LABELS = {"firewall.csv": {"benign"}, "exercise.csv": {"benign", "ssh-guessing", "scan"}}
"""The labels of the dataset built from the fragment that names each file."""


def to_shell_script(block):
    """Return `block` as shell code, or None if this module does not run it."""
    if block.tag.startswith("file="):
        return f"cat > {block.tag.removeprefix('file=')} <<'END'\n{block.code}END"
    if (block.language, block.tag) == ("python", ""):
        return f"python - <<'END'\n{block.code}END"
    return block.code if block.language == "sh" and block.tag in ("", "services") else None


def build_page_script(page):
    return "\n".join(filter(None, map(to_shell_script, list_blocks(page))))


def run_script(script, **variables):
    assert all(host.startswith("127.0.0.1:") for host in re.findall(r"https?://(\S+)", script)), script
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "*", "COLUMNS": "1000", **variables}
    command = ["bash", "-c", PRELUDE.read_text() + script]
    result = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def get_page_marks(page):
    long_marks = [pytest.mark.long, pytest.mark.timeout(3600)] * (page in LONG_PAGES)
    return long_marks + [pytest.mark.services] * bool(list_blocks(page, tag="services"))


def build_datasets(path):
    return run_pipeline(Manifests(load_manifests([path]).datasets), LocalEngine()).datasets


@pytest.mark.filterwarnings("ignore:.*The rest was read")  # The small captures end mid-packet.
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=get_page_marks(page)) for page in list_pages() if build_page_script(page)],
)
def test_page_commands_succeed_with_expected_output(page, working_directory, request):
    script, port = build_page_script(page), str(find_free_port())
    if re.search(r"idscore \w+ model\b", script) and "--out model" not in script:
        shutil.copytree(request.getfixturevalue("model"), "model")
    if EXAMPLE_INCIDENT in script:
        first, *_ = idscore.load("model").detect("monday")
        script = script.replace(EXAMPLE_INCIDENT, *first["alert"]["metadata"]["incident_id"])
    if "idscore purge" in script:
        build_datasets(working_directory / "pipeline.yaml")
    if list_blocks(page, tag="services"):
        minio = request.getfixturevalue("minio")
        script = script.replace("s3://acme", minio.create_bucket()).replace(
            "https://minio.example.org", minio.endpoint
        )
    with run_receiver() as collector:
        script = script.replace("https://splunk.example.org:8088", collector.url)
        output = run_script(
            script.replace("127.0.0.1:8080", f"127.0.0.1:{port}"), PORT=port, TOKEN="a", HEC_TOKEN="b"
        )
    assert re.search(EXPECTED_OUTPUT.get(page, ""), output), output


def list_runnable_fragments(kind):
    """Return the fragments of `kind`, except those that need an object store or a GPU (CNN search)."""
    fragments = [block for block in list_blocks() if is_fragment(block) and block.tag.startswith(kind)]
    return [block for block in fragments if "://" not in block.code and "searchTrials" not in block.code]


@pytest.mark.parametrize("fragment", list_runnable_fragments("IDSDataset"), ids=str)
def test_dataset_fragment_builds_with_expected_labels(fragment, working_directory):
    for file in list_blocks(fragment.page):
        if file.tag.startswith("file="):
            Path(file.tag.removeprefix("file=")).write_text(file.code)
    _, spec = expand_fragment(fragment)
    (dataset,) = build_datasets(
        write_manifest(working_directory / "fragment.yaml", [], dataset=spec)
    ).values()
    for file, labels in EXPECTED_LABELS.items():
        assert file not in fragment.code or set(dataset.details["records"]) == labels


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("fragment", list_runnable_fragments(("ClusterTree", "Detector")), ids=str)
def test_tree_or_detector_fragment_trains_working_model(fragment, working_directory):
    kind, spec = expand_fragment(fragment)
    part = {"tree" if kind == "ClusterTree" else "detector": spec}
    path = write_manifest(working_directory / "fragment.yaml", [{"url": "flows.csv"}], **part)
    (detector,) = run_pipeline(load_manifests([path]), LocalEngine()).detectors.values()
    assert idscore.load(detector.directory).evaluate("flows.csv")["recall"] > 0.5


def test_documented_alert_matches_detect_output(model, synthetic_directory):
    def get_structure(value):
        return (
            {key: get_structure(part) for key, part in value.items()}
            if isinstance(value, dict)
            else type(value)
        )

    documented = json.loads(find_block("docs/alerts.md", "signature_id").code)
    alerts = idscore.load(model).detect(synthetic_directory / "live.pcap", stream="demo")
    actual = next(alert for alert in alerts if alert["src_ip"] == documented["src_ip"])
    actual["alert"]["metadata"].pop("families", None)
    assert get_structure(documented) == get_structure(actual)
    assert documented["alert"] | {"metadata": None} == actual["alert"] | {"metadata": None}
