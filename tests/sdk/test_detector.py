"""The Python API, compared with the CLI."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import idscore
from tests import tables
from tests.tables import generate_traffic

pytestmark = pytest.mark.filterwarnings("ignore::idscore.InputWarning")


def run_python(script, *arguments, **options):
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout + result.stderr


def to_comparable_rows(table):
    return table.drop_columns("source_file").to_pylist()


@pytest.fixture(scope="module")
def detector():
    return idscore.train(generate_traffic(1500).to_pandas())


def test_import_idscore_loads_no_heavy_dependencies():
    run_python(
        "import idscore, sys; dir(idscore); assert not {'numpy', 'pyarrow', 'pydantic'} & set(sys.modules)"
    )
    assert all(getattr(idscore, name) for name in dir(idscore)) and not hasattr(idscore, "trian")


def test_training_on_dataframe_matches_cli_training_on_file(detector, tmp_path):
    pq.write_table(pa.table(generate_traffic(1500)), tmp_path / "rows.parquet")
    tables.run_idscore("train", tmp_path / "rows.parquet", "--out", tmp_path / "cli-model")
    detector.save(tmp_path / "api-model")
    api_detector, cli_detector = idscore.load(tmp_path / "api-model"), idscore.load(tmp_path / "cli-model")
    assert (
        api_detector.version == cli_detector.version == detector.version
        and api_detector.classes[0] == "benign"
    )
    assert (tmp_path / "api-model/report.html").exists()


def test_api_results_on_captures_match_cli_output(model, synthetic_directory, tmp_path):
    detector, live, output_path = (
        idscore.load(model),
        synthetic_directory / "live.pcap",
        tmp_path / "out.parquet",
    )
    tables.run_idscore("score", model, live, "--out", output_path)
    assert detector.score(live).to_pylist() == pq.read_table(output_path).to_pylist()
    tables.run_idscore("flows", live, "--out", output_path)
    assert idscore.flows(live).to_pylist() == pq.read_table(output_path).to_pylist()
    lines = tables.run_idscore("detect", model, live, "--window", 60).stdout.splitlines()
    assert lines and detector.detect(live, window=60) == list(map(json.loads, lines))
    paths_by_label = {label: synthetic_directory / f"train/{label}.pcap" for label in ("benign", "beacon")}
    cli_output = tables.run_idscore(
        "evaluate", model, *(f"{label}={path}" for label, path in paths_by_label.items()), "--json"
    ).stdout
    assert detector.evaluate(paths_by_label) == json.loads(cli_output)


def test_in_memory_flows_give_same_scores_and_incidents_as_capture(model, synthetic_directory):
    detector, live = idscore.load(model), synthetic_directory / "live.pcap"
    flows = idscore.flows(live)
    scores = detector.score(live)["score"].to_pylist()
    assert detector.score(flows)["score"].to_pylist() == scores
    assert detector.score(flows.to_pandas().set_index("start"))["score"].tolist() == scores

    def detect_incident_ids(data):
        return sorted(
            alert["alert"]["metadata"]["incident_id"] for alert in detector.detect(data, stream="tap")
        )

    assert detect_incident_ids([flows[:1000], flows[1000:]]) == detect_incident_ids(live) != []


TABLE_CONVERTERS = {
    "batch": lambda table: table.to_batches()[0],
    "chunks": lambda table: pa.Table.from_batches(table.to_batches(7)),
    "reader": lambda table: table.to_reader(),
    "views": lambda table: table.set_column(3, "service", table["service"].cast(pa.string_view())),
    "capitals": lambda table: table.rename_columns([name.upper() for name in table.column_names]),
    "frame": lambda table: table.to_pandas(),
    "nullable": lambda table: table.to_pandas().convert_dtypes(),
    "categories": lambda table: table.to_pandas().astype({"service": "category", "size": "category"}),
    "mixed": lambda table: table.to_pandas().assign(
        size=lambda frame: [str(size) if index % 2 else size for index, size in enumerate(frame["size"])]
    ),
}


@pytest.mark.parametrize("table_type", TABLE_CONVERTERS)
def test_in_memory_table_scores_match_file_scores(detector, table_type, tmp_path):
    expected = detector.score(tables.write_traffic(tmp_path / "rows.csv", rows=300, seed=1))
    scores = detector.score(TABLE_CONVERTERS[table_type](pa.table(generate_traffic(300, seed=1))))
    assert to_comparable_rows(pa.table(scores)) == to_comparable_rows(expected)


def test_score_preserves_dataframe_index_and_does_not_modify_input(detector):
    frame = generate_traffic(300, seed=1).to_pandas().sample(100, random_state=0)
    original, scores = frame.copy(), detector.score(frame)
    assert scores.index.equals(frame.index) and frame.equals(original)
    assert (scores["family"].astype(str) == frame["label"]).mean() > 0.9
    with pytest.warns(idscore.InputWarning, match="the table: contains no records") as recorded_warnings:
        assert detector.score(frame[:0]).shape == (0, 4)
    assert recorded_warnings[0].filename == __file__


def test_evaluate_accepts_label_column_or_mapping(detector):
    frame = generate_traffic(300, seed=1).to_pandas()
    metrics = detector.evaluate(frame)
    assert metrics["records"] == 300 and metrics["recall"] > 0.5
    assert (
        detector.evaluate({label: group.drop(columns="label") for label, group in frame.groupby("label")})
        == metrics
    )


def test_invalid_inputs_raise_input_error_with_cause(detector, tmp_path):
    frame = generate_traffic(50).to_pandas()
    invalid_frame = frame.assign(size=["12"] * 49 + ["hunter2"])
    for call, cause in [
        (lambda: detector.score(invalid_frame), "the table, row 50, column 'size': its text is not a number"),
        (lambda: detector.score([frame, frame.drop(columns="rate")]), "table 2: missing columns .* rate"),
        (lambda: detector.score(frame.to_numpy()), "not ndarray"),
        (lambda: detector.score(frame["size"]), "cannot be converted to an Arrow table"),
        (lambda: detector.score({"size": [1]}), "not dict"),
        (lambda: detector.score(pd.DataFrame()), "no feature column found"),
        (lambda: detector.score([]), "`data` is empty"),
        (lambda: detector.score(tmp_path / "missing"), "no such file"),
        (lambda: detector.detect(frame, window=0), "greater than or equal to 1"),
        (lambda: detector.evaluate(frame.drop(columns="label")), "no record has a label"),
        (lambda: detector.evaluate({0: frame}), "label must be a non-empty string"),
        (lambda: idscore.load(tmp_path), "no model found"),
        (lambda: idscore.train(frame, false_positive_rate=2), "falsePositiveRate"),
    ]:
        with pytest.raises(idscore.InputError, match=cause):
            call()


def test_concurrent_calls_match_sequential_results(model, synthetic_directory):
    detector, paths = idscore.load(model), sorted((synthetic_directory / "train").iterdir()) * 2

    def score_and_detect(path):
        return detector.score(path).to_pylist(), detector.detect(path)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score_and_detect, paths)) == list(map(score_and_detect, paths))


def test_documentation_examples_run_without_changing_process_state(synthetic_directory, tmp_path):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    (tmp_path / "demo/train").mkdir(parents=True)
    for path in synthetic_directory.rglob("*.pcap"):  # Truncate the captures, so that training is fast.
        (tmp_path / "demo" / path.relative_to(synthetic_directory)).write_bytes(path.read_bytes()[:100_000])
    script = """
import os, random, signal, sys, threading, warnings, numpy, torch, idscore
import rich.style  # torch imports it late, and it draws a random number.
warnings.simplefilter("ignore", idscore.InputWarning)
torch.set_num_threads(3)

def get_process_state():
    new_thread_counts = []
    thread = threading.Thread(target=lambda: new_thread_counts.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    rng_states = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    handlers = [signal.getsignal(signum) for signum in signal.valid_signals()]
    return torch.get_num_threads(), new_thread_counts, *rng_states, handlers, bool(numpy.float32(1e-38) / 100)

before, environment, printed = get_process_state(), dict(os.environ), []
exec(sys.argv[1], {"print": lambda *values: printed.append(values)})
assert all(same := [old == new for old, new in zip(before, get_process_state())]) and printed, same
assert dict(os.environ) == environment, os.environ.items() - environment.items()
"""
    examples = "".join(re.findall(r"```python test=\S+\n(.*?)```", page, re.DOTALL))
    assert run_python(script, examples, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}) == b""


def test_api_works_without_pandas(model, synthetic_directory):
    script = """
import sys
class PandasImportBlocker:
    def find_spec(self, name, *arguments):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, PandasImportBlocker())
import idscore
assert len(idscore.load(sys.argv[1]).score(idscore.flows(sys.argv[2]))) and "torch" not in sys.modules
"""
    run_python(script, model, synthetic_directory / "live.pcap")
