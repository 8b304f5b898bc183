import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from idscore.ingest.tables.column_inference import _infer_type_from_sample

CELLS = st.one_of(
    st.none(),
    st.sampled_from(["", "-", "nan", "inf", "true", "tcp", "10.0.0.1", "2024-01-02", "5 ms", "1700000000"]),
    st.integers(-10, 2 * 10**9).map(str),
    st.floats().map(repr),
)


@given(st.lists(CELLS, max_size=5), st.sampled_from(["size", "last_seen"]), st.booleans())
@example([str(index) for index in range(200)], "size", False)
@example(["1700000000", "nan"], "last_seen", False)
def test_numeric_fast_path_does_not_change_the_inferred_type(cells, name, has_layout):
    sample = pa.array(cells, pa.string())
    # Arrow's cast rejects spaces, so padded cells take the slow path, which trims them.
    padded_sample = pa.array([cell and f" {cell}" for cell in cells], pa.string())
    assert _infer_type_from_sample(name, sample, has_layout) == _infer_type_from_sample(
        name, padded_sample, has_layout
    )
