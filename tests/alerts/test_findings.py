import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from idscore.alerts.findings import Explanation, Findings, merge_findings


def build_findings(family, scores_by_row):
    def explain_rows(rows):
        assert set(rows.tolist()) <= scores_by_row.keys()
        return [Explanation([], f"{family}:{row}") for row in rows]

    rows = sorted(scores_by_row)
    scores = np.array([scores_by_row[row] for row in rows], float)
    return Findings(np.array(rows, int), pa.array([family] * len(rows), pa.string()), scores, explain_rows)


@given(st.lists(st.dictionaries(st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=4))
def test_merge_selects_the_first_highest_score_for_each_record(scores_by_detector):
    merged = merge_findings([build_findings(str(i), scores) for i, scores in enumerate(scores_by_detector)])
    rows = sorted(set().union(*scores_by_detector))
    detector_indices = range(len(scores_by_detector))
    best_detector_indices = [
        max(detector_indices, key=lambda i: scores_by_detector[i].get(row, -1)) for row in rows
    ]
    expected = list(zip(best_detector_indices, rows, strict=True))
    assert merged.row_indices.tolist() == rows
    assert merged.families.to_pylist() == list(map(str, best_detector_indices))
    assert merged.scores.tolist() == [scores_by_detector[index][row] for index, row in expected]
    explanations = merged.explain(merged.row_indices[::-1])
    assert [explanation.cluster for explanation in explanations] == [
        f"{index}:{row}" for index, row in expected[::-1]
    ]
