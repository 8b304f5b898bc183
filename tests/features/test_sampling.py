import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.features.deduplication import COUNT_COLUMN, KEY_COLUMN, MIN_WEIGHT_COLUMN
from idscore.features.labelled_examples import LabelledExamples
from idscore.features.sampling import StratifiedSampler, get_row_sizes
from tests.tables import CLASSES, fit_encoder, generate_traffic

ROW_COUNT = 4000


@pytest.fixture(scope="module")
def encoder():
    return fit_encoder(generate_traffic(500, payloads=True))


def generate_tables(table_count, seed=0):
    """Return `table_count` tables in key order, with 20 injections, 5 frequent rows and 5 verdict rows."""
    rng, rows = np.random.default_rng(seed), pa.table(generate_traffic(ROW_COUNT, payloads=True))
    labels, counts, min_weights = (
        rng.choice(CLASSES[:2], ROW_COUNT, p=[0.8, 0.2]),
        np.ones(ROW_COUNT, int),
        np.zeros(ROW_COUNT),
    )
    labels = np.where(np.arange(ROW_COUNT) % 200 == 199, CLASSES[2], labels)
    counts[-6:-1], min_weights[-11:-6] = 100, 8
    keys = np.sort(rng.integers(2**64, size=ROW_COUNT, dtype=np.uint64))
    for name, column in {
        "label": labels,
        COUNT_COLUMN: counts,
        KEY_COLUMN: keys,
        MIN_WEIGHT_COLUMN: min_weights,
    }.items():
        rows = rows.drop_columns({name} & set(rows.column_names)).append_column(name, pa.array(column))
    return [rows.take(row_indices) for row_indices in np.array_split(np.arange(ROW_COUNT), table_count)]


def test_sample_within_memory_limit_retains_all_rows_and_weights(encoder):
    all_examples = LabelledExamples.encode(generate_tables(3), encoder, CLASSES)
    sample = StratifiedSampler(encoder, CLASSES, 100).sample(
        generate_tables(3), get_row_sizes(all_examples).sum()
    )
    assert not sample.omitted_row_count
    assert (sample.examples.keys == all_examples.keys).all() and (
        sample.examples.weights == all_examples.weights
    ).all()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    table_count=st.integers(1, 12),
    fraction=st.floats(0.05, 0.9),
    seed=st.integers(0, 9),
    is_reversed=st.booleans(),
)
def test_sample_fits_limit_retains_rare_and_pinned_rows_and_preserves_class_weights(
    encoder, table_count, fraction, seed, is_reversed
):
    tables, sampler = (
        generate_tables(table_count, seed)[:: -1 if is_reversed else 1],
        StratifiedSampler(encoder, CLASSES, 100),
    )
    all_examples = LabelledExamples.encode(tables, encoder, CLASSES)
    max_bytes = fraction * get_row_sizes(all_examples).sum()
    sample = sampler.sample(tables, max_bytes)
    retained = sample.examples
    is_pinned = (retained.counts > 1) | (retained.min_weights > 0)
    assert 0.8 * max_bytes < get_row_sizes(retained)[~is_pinned].sum() <= max_bytes
    assert len(retained) + sample.omitted_row_count == ROW_COUNT
    assert is_pinned.sum() == 10 and (retained.classes == 2).sum() == 20
    assert np.bincount(retained.classes, retained.weights) == pytest.approx(
        np.bincount(all_examples.classes, all_examples.weights)
    )
    assert (sampler.sample(tables, np.inf, sample.max_keys).examples.keys == retained.keys).all()
