import pyarrow as pa
import pyarrow.csv
import pytest

from idscore.cli.console import console
from tests.tables import generate_traffic, run_idscore, write_traffic


def test_piped_input_does_not_reuse_artifacts_of_earlier_run(tmp_path):
    content = write_traffic(tmp_path / "flows.csv", rows=300).read_text()
    for family in ("Flood", "Worm"):
        arguments = "train", "-", "--store", tmp_path / "store", "--out", tmp_path / "model"
        assert f" {family} " in run_idscore(*arguments, input=content.replace("Flood", family)).stderr
    assert (tmp_path / "store").stat().st_mode & 0o777 == 0o700


def test_train_prints_nothing_after_summary(tmp_path):
    result = run_idscore(
        "train", write_traffic(tmp_path / "flows.csv", rows=300), "--out", tmp_path / "model"
    )
    assert result.stderr.splitlines()[-1].startswith("The detector is in")


def test_unknown_column_values_appear_in_no_output(tmp_path):
    rows = generate_traffic(600)
    secrets = ["pass=hunter2" if label == "benign" else "pass=letmein" for label in rows["label"].to_pylist()]
    pyarrow.csv.write_csv(
        rows.select(["label"]).append_column("query", pa.array(secrets)).append_column("size", rows["size"]),
        tmp_path / "a.csv",
    )
    train_result = run_idscore("train", tmp_path / "a.csv", "--out", tmp_path / "model")
    detect_result = run_idscore("detect", tmp_path / "model", tmp_path / "a.csv")
    assert "query holds unusual text" in detect_result.stdout
    outputs = [
        train_result.stderr,
        detect_result.stdout,
        detect_result.stderr,
        *(page.read_text() for page in tmp_path.rglob("*.html")),
    ]
    assert not [output for output in outputs if "hunter2" in output or "letmein" in output]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train in --out in/a.csv", "a.csv: is a file"),
        ("train in --out model --store in/store", "contains the store"),
        ("train benign=in scan=in/a.csv --out model", "a.csv: is in two sources"),
        ("train in scan=empty.csv --out model", "empty.csv: contains no records"),
        ("train links --out model", "links to gone.csv, which does not exist"),
        ("flows in --out in/a.csv", "a.csv: is one of the inputs"),
    ],
)
def test_invalid_arguments_are_reported_and_leave_inputs_unchanged(tmp_path, arguments, message):
    for directory in ("in", "links"):
        (tmp_path / directory).mkdir()
    content = write_traffic(tmp_path / "in/a.csv", rows=100).read_text()
    (tmp_path / "empty.csv").write_text(content.splitlines()[0] + "\n")
    (tmp_path / "links/b.csv").symlink_to("gone.csv")
    assert message in run_idscore(*arguments.split(), status=1, cwd=tmp_path).stderr
    assert (tmp_path / "in/a.csv").read_text() == content


def test_console_escapes_markup_and_control_characters():
    with console.capture() as captured:
        console.print("[red]scan\x1b[2J")
    assert captured.get() == "[red]scan?[2J\n"
