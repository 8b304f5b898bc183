from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from idscore.api.dataset import SplitSettings
from idscore.features import splitting
from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN, compute_row_keys, deduplicate_rows
from idscore.records.schema import TIMESTAMP_TYPE


def build_distinct_rows(columns, feature_names):
    rows = pa.record_batch({splitting.SOURCE_COLUMN: [0] * len(columns["label"]), **columns})
    keyed_rows = pa.table(rows).append_column(KEY_COLUMN, pa.array(compute_row_keys(rows, feature_names, 0)))
    return deduplicate_rows(keyed_rows.append_column(COUNT_COLUMN, pa.array([1] * len(rows))))


def split_rows(rows, by_time, explicit_splits=None, periods=1):
    settings = SplitSettings(attack_holdout=0.15, periods=periods)
    parts = splitting.DatasetSplitter.fit(
        splitting.build_sketch(rows),
        settings,
        by_time,
        sum(rows[COUNT_COLUMN].to_pylist()),
        explicit_splits or {},
    ).split(rows)
    return {name: parts[name] for name in splitting.SPLITS}


record_strategy = st.tuples(
    st.integers(0, 9), st.sampled_from([b"", b"a", b"a\0", b"ninebytes"]), st.sampled_from("xy")
)


@given(st.lists(record_strategy, min_size=1, max_size=200))
def test_duplicates_are_counted_and_never_span_splits(records):
    names = ["size", "src_payload", "label"]
    rows = build_distinct_rows(
        dict(zip(names, map(list, zip(*records, strict=True)), strict=True)), names[:2]
    )
    assert {tuple(row[name] for name in names): row[COUNT_COLUMN] for row in rows.to_pylist()} == Counter(
        records
    )
    parts = split_rows(rows, by_time=False).values()
    assert sum(map(len, parts)) == len(rows)
    assert sum(len(set(part[KEY_COLUMN].to_pylist())) for part in parts) == len(
        {record[:2] for record in records}
    )


def test_each_label_is_split_by_time_independently():
    times = np.arange(300)
    columns = {
        "size": times,
        "start": pa.array(times, TIMESTAMP_TYPE),
        "label": np.where(times < 200, "benign", "late"),
    }
    parts = split_rows(build_distinct_rows(columns, ["size"]), by_time=True)
    sizes = {name: sorted(part["size"].to_pylist()) for name, part in parts.items()}
    assert sizes["train"] == [*range(150), *range(200, 275)]
    assert sizes["validation"] == [*range(150, 170), *range(275, 285)]
    assert sizes["holdout"] == [*range(170, 200), *range(285, 300)]


def test_benign_rows_are_held_out_at_the_end_of_each_period():
    columns = {"size": range(200), "start": pa.array(range(200), TIMESTAMP_TYPE), "label": ["benign"] * 200}
    holdout = split_rows(build_distinct_rows(columns, ["size"]), by_time=True, periods=2)["holdout"]
    assert sorted(holdout["size"].to_pylist()) == [*range(85, 100), *range(185, 200)]


def test_uniformly_duplicated_rows_are_still_split():
    parts = split_rows(
        build_distinct_rows({"size": list(range(100)) * 50, "label": ["benign"] * 5000}, ["size"]),
        by_time=False,
    )
    assert [len(part) for part in parts.values()] == [75, 10, 15]


def test_later_source_with_same_label_gets_training_rows():
    times = np.arange(1000)
    columns = {"size": times, "start": pa.array(times, TIMESTAMP_TYPE), "label": ["benign"] * 1000}
    parts = split_rows(
        build_distinct_rows(columns | {splitting.SOURCE_COLUMN: times // 900}, ["size"]), by_time=True
    )
    assert Counter(parts["train"][splitting.SOURCE_COLUMN].to_pylist()) == {0: 675, 1: 75}


def test_explicit_split_is_applied_and_disjoint_from_other_splits():
    sizes = [*range(100), *range(90, 130)]
    columns = {"size": sizes, "label": ["benign"] * 140, splitting.SOURCE_COLUMN: [0] * 100 + [1] * 40}
    parts = split_rows(build_distinct_rows(columns, ["size"]), by_time=False, explicit_splits={1: "holdout"})
    assert sorted(parts["holdout"]["size"].to_pylist()) == list(range(100, 130))
    assert [len(part) for part in parts.values()] == [90, 10, 30]


def test_equal_timestamps_are_split_and_rare_label_stays_in_training():
    columns = {
        "size": range(103),
        "start": pa.array([5] * 103, TIMESTAMP_TYPE),
        "label": ["benign"] * 100 + ["rare"] * 3,
    }
    parts = split_rows(build_distinct_rows(columns, ["size"]), by_time=True)
    assert [len(part) for part in parts.values()] == [78, 10, 15]
