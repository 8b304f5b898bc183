import pytest

from idscore.errors import InputError
from idscore.feedback.verdict_reader import read_verdicts
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage

# Incident ids that are also valid numbers.
INTEGER_ID, EXPONENT_ID = "0" + "1" * 23, "1" * 22 + "e1"


def parse_verdict_file(directory, content, statistics=None):
    (directory / "verdicts").write_text(content)
    return read_verdicts(Storage(), str(directory / "verdicts"), statistics or ReadStatistics())


@pytest.mark.parametrize(
    "template",
    [
        "incident_id,verdict\n{0},worm\n{1},worm\n{0},benign\n{1},\n",
        "Cases\n\nID;Incident ID;Analyst Verdict\n1;{0};False Positive\n2; {1} ;worm\n3;{0};In progress",
        '{{"incident": "{0}", "label": "FalsePositive"}}\n{{"incident": "{1}", "label": "worm"}}\n',
        "alert.metadata.incident_id\tClassification\n{0}\tBenignPositive\n{1}\tworm\n",
    ],
)
def test_read_verdicts_returns_last_decided_verdict_in_each_format(tmp_path, template):
    verdicts = parse_verdict_file(tmp_path, template.format(INTEGER_ID, EXPONENT_ID))
    assert verdicts == {INTEGER_ID: "benign", EXPONENT_ID: "worm"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("incident_id,verdict\n1.11111E+22,benign\n", "line 2: '1.11111e\\+22' is not an incident id"),
        (f"incident_id,false_positive\n{INTEGER_ID},yes\n", "has no column named verdict"),
        (f"id,first verdict,last verdict\n{INTEGER_ID},fp,tp\n", "could each be the verdict column"),
    ],
)
def test_read_verdicts_rejects_invalid_id_and_missing_or_ambiguous_column(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        parse_verdict_file(tmp_path, content)


def test_read_verdicts_warns_if_all_rows_are_undecided(tmp_path):
    statistics = ReadStatistics()
    assert parse_verdict_file(tmp_path, f"incident_id,verdict\n{INTEGER_ID},open\n", statistics) == {}
    assert statistics.warnings == [f"{tmp_path}/verdicts: holds no verdict."]
