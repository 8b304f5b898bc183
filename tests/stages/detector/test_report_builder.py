import re
import subprocess
import sys
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from idscore.api.manifests import load_manifests
from idscore.detection.bundle import Bundle
from idscore.engines.local import LocalEngine
from idscore.evaluation.report.page import render_template
from idscore.stages.pipeline import run_pipeline
from tests.tables import generate_traffic, write_manifest

MARKUP_LABEL = "<script>\"&'</td>"


def build_report(directory, store, source="flows.parquet", **detector_spec):
    """Train a detector in `directory`, and return its report and its version."""
    tree = {"maxDepth": 1, "clusters": 2, "modelTemplate": {"candidates": ["boosted"]}}
    ngrams = {"ngrams": {"kinds": [{"size": 4}]}}
    manifest = write_manifest(directory / "a.yaml", [{"url": source}], store, ngrams, tree, detector_spec)
    artifact = run_pipeline(load_manifests([manifest]), LocalEngine()).detectors["office"]
    return artifact.read("report.html").decode(), Bundle.load(artifact.read).version


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("report"), pa.table(generate_traffic(1000, payloads=True))
    labels = [MARKUP_LABEL if label == "Flood" else label for label in rows["label"].to_pylist()]
    secrets = ["hunter2" if label == "benign" else "letmein" for label in labels]
    rows = rows.drop_columns("label").append_column("label", [labels]).append_column("query", [secrets])
    pq.write_table(rows, directory / "flows.parquet")
    pq.write_table(rows.filter([label == "benign" for label in labels]), directory / "benign.parquet")
    return directory


def test_report_is_deterministic_and_escapes_labels(directory):
    page, _ = build_report(directory, "store")
    assert page == build_report(directory, "another")[0]
    parser, text_nodes, tags = HTMLParser(), [], {}
    parser.handle_data = text_nodes.append
    parser.handle_starttag = lambda name, attributes: tags.setdefault(name, set()).update(dict(attributes))
    parser.feed(page)
    assert (
        MARKUP_LABEL in text_nodes
        and "script" not in tags
        and not {"src", "href"} & set().union(*tags.values())
    )
    assert {"ROC curve", "Confusion matrix", "The tree", "Strongest n-grams", "boosted"} <= set(text_nodes)


def test_payloads_appear_only_with_show_payloads_and_version_is_unchanged(directory):
    (default_page, version), (payload_page, payload_version) = (
        build_report(directory, "store"),
        build_report(directory, "store", showPayloads=True),
    )
    assert version == payload_version
    assert not [fragment for fragment in ("hunter2", "letmein", "OR 1", "<code>") if fragment in default_page]
    assert "hunter2" in payload_page and re.search(r"<td>injection</td><td><code>OR 1</code>", payload_page)


def test_benign_only_dataset_gets_report_without_nan(directory):
    page, _ = build_report(directory, "store", "benign.parquet")
    assert "False positives by threshold" in page and "not measured" in page and "nan" not in page


def test_pareto_front_highlights_chosen_point():
    front = [
        {"error": 0.1 / size, "cost": size, "settings": {"layers": size}, "chosen": size == 2}
        for size in (3, 1, 2)
    ]
    html = render_template("pareto_front.html.jinja", model_type="cnn", front=front)
    assert (html.count('class="dot"'), html.count('class="mark"')) == (2, 1)
    assert "<td>layers 2</td><td><b>chosen</b>" in html


def test_importing_report_builder_does_not_import_jinja2():
    script = "import sys, idscore.stages.detector.report_builder; assert 'jinja2' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
