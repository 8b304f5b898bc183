import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.errors import InputError
from idscore.features.encoder import Encoder, Feature
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.records.arrow_conversion import to_numpy
from tests.tables import fit_encoder, generate_traffic

ENCODER = Encoder(
    [Feature("size", bin_edges=[0.0, 10.0, 110.0]), Feature("service", categories=["http", "dns"])],
    Vocabulary.from_candidates({}, 0),
)


def test_encode_gives_precomputed_positions():
    rows = {"size": [-5, 5, 35, 1e300, None], "service": ["dns", "http", "gopher", None, "dns"]}
    positions = ENCODER.encode(pa.record_batch(rows)).positions
    assert pytest.approx(np.array([[0, 0.5, 1.25, 2, 3], [1, 0, 2, 2, 1]])) == positions.T


def test_encode_error_names_missing_columns():
    with pytest.raises(InputError, match="missing columns that the model requires: size"):
        ENCODER.encode(pa.record_batch({"service": ["dns"]}))


def test_encode_rejects_strings_in_numeric_column():
    with pytest.raises(InputError, match="'size' contains strings"):
        ENCODER.encode(pa.record_batch({"size": ["big"], "service": ["dns"]}))


def test_loaded_encoder_encodes_like_the_original():
    rows = generate_traffic(500, payloads=True)
    encoder = fit_encoder(rows)
    before, after = encoder.encode(rows), Encoder.load(encoder.dump().__getitem__).encode(rows)
    assert (before.positions == after.positions).all()
    assert len(before.bags.ngram_ids) and (before.bags.ngram_ids == after.bags.ngram_ids).all()


@given(st.lists(st.none() | st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_positions_are_bounded_and_monotonic(values):
    column = pa.array(values, pa.float32())
    feature = Feature.fit("x", column, np.ones(len(values), bool))
    encoded = Encoder([feature], ENCODER.vocabulary).encode(pa.record_batch({"x": column}))
    ordered = encoded.positions[np.argsort(encoded.values[0]), 0]
    assert ordered.min() >= 0 and ordered.max() <= feature.level_count
    assert (np.diff(ordered) >= 0).all()


@given(
    st.lists(st.none() | st.integers(-9, 9)), st.integers(0, 12), st.sampled_from(["int8", "int64", "float"])
)
def test_to_numpy_reads_sliced_columns(values, start, type_alias):
    expected = [99 if value is None else value for value in values[start:]]
    assert to_numpy(pa.array(values, pa.type_for_alias(type_alias))[start:], 99).tolist() == expected
