import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

from idscore.features.ngrams import counting
from idscore.features.ngrams.bags import NgramBags
from idscore.features.ngrams.counting import NgramCounter, compute_ngram_gain
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.features.ngrams.vocabulary import Vocabulary, rank_ngrams

payload_lists = st.lists(st.none() | st.text("ab\0", max_size=9).map(str.encode), min_size=1, max_size=12)


def extract_ngrams(payload, size):
    return {(payload or b"")[offset : offset + size] for offset in range(len(payload or b"") - size + 1)}


def test_ngram_gain_equals_mutual_information():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=200)
    present = rng.random((200, 5)) < 0.2 + 0.1 * np.arange(5) * classes[:, None]
    counts = np.stack([present[classes == class_index].sum(axis=0) for class_index in (0, 1)], axis=1)
    expected = [mutual_info_score(classes, column) / np.log(2) for column in present.T]
    assert compute_ngram_gain(counts, np.bincount(classes)) == pytest.approx(expected)


@settings(max_examples=15)
@given(payload_lists, st.integers(1, 3), st.integers(0, 12))
def test_counts_and_bags_match_set_based_reference(payloads, size, split_index):
    column, is_attack = pa.array(payloads, pa.binary()), np.arange(len(payloads)) % 2 == 1
    counter = NgramCounter(NgramSpec("src_payload", size))
    counter.add(column[:split_index], is_attack[:split_index])
    counter.add(column[split_index:], is_attack[split_index:])
    candidates = counter.select_candidates(100)
    ngram_sets = [extract_ngrams(payload, size) for payload in payloads]
    row_counts = {
        ngram: sum(ngram in ngram_set for ngram_set in ngram_sets) for ngram in set().union(*ngram_sets)
    }
    actual_counts = {
        int(key).to_bytes(size): row_count
        for key, row_count in zip(candidates.keys, candidates.row_counts, strict=True)
    }
    assert actual_counts == {ngram: row_count for ngram, row_count in row_counts.items() if row_count > 1}

    vocabulary = Vocabulary.from_candidates({counter.spec: candidates}, 100)
    bags = vocabulary.match_ngrams(pa.record_batch({"src_payload": column})).bags
    for row, ngram_set in enumerate(ngram_sets):
        ngram_ids = bags.take(np.array([row])).ngram_ids
        assert sorted(int(key).to_bytes(size) for key in vocabulary.keys[ngram_ids]) == sorted(
            ngram_set & set(actual_counts)
        )


@pytest.mark.parametrize("size", [3, 5])
def test_discriminative_ngram_ranks_first_and_matches_only_its_column(size):
    marker = b"<evil"[:size]
    is_attack = np.arange(40) < 10
    discriminative_column = pa.array(
        [bytes([index]) + (marker if attack else b"hello") for index, attack in enumerate(is_attack)]
    )
    rows = pa.record_batch({"src_payload": pa.array([marker] * 40), "dst_payload": discriminative_column})
    candidates = {}
    for name in rows.schema.names:
        counter = NgramCounter(NgramSpec(name, size))
        counter.add(rows[name], is_attack)
        candidates[counter.spec] = counter.select_candidates(10)
    vocabulary = Vocabulary.from_candidates(candidates, 1)
    assert vocabulary.specs[vocabulary.spec_indices[0]].column == "dst_payload"
    has_ngram = np.diff(vocabulary.match_ngrams(rows).bags.offsets) == 1
    assert (has_ngram == is_attack).all() or (has_ngram == ~is_attack).all()


@pytest.mark.parametrize(("max_count", "attack_count"), [(50, 300), (5000, 300), (5000, 0), (10**6, 40)])
def test_candidate_pruning_does_not_change_selection(max_count, attack_count):
    rng, counter = np.random.default_rng(0), NgramCounter(NgramSpec("src_payload", 3))
    keys = np.unique(rng.integers(len(counter.table), size=3 * counting._SCAN_BATCH_SIZE))
    counter.class_row_counts[:] = 1000, attack_count
    present = np.minimum(rng.zipf(1.8, (len(keys), 2)) - 1, counter.class_row_counts)
    counter.table[keys, :2] = present
    keys, present = (array[present.sum(axis=1) > 1] for array in (keys, present))
    order = rank_ngrams(compute_ngram_gain(present, counter.class_row_counts), present.sum(axis=1))
    assert np.array_equal(counter.select_candidates(max_count).keys, keys[order[:max_count]])


def fit_vocabulary(spec, payloads):
    counter = NgramCounter(spec)
    counter.add(pa.array(payloads * 2), np.zeros(2 * len(payloads), bool))
    return Vocabulary.from_candidates({spec: counter.select_candidates(100)}, 100)


@pytest.mark.parametrize(
    ("alphabet", "expected_oov_counts"), [("bytes", [2, 3, 3]), ("digits", [0, 2, 3]), ("shape", [0, 0, 3])]
)
def test_alphabets_fold_digits_and_letters(alphabet, expected_oov_counts):
    rows = pa.record_batch({"src_payload": [b"id=77", b"no=34", b"id'12"]})
    matches = fit_vocabulary(NgramSpec("src_payload", 3, alphabet), [b"id=12"]).match_ngrams(rows)
    assert matches.oov_counts[:, 0].tolist() == expected_oov_counts


def test_token_ngrams_are_aligned_to_token_boundaries():
    training_row, test_row = (
        np.array(tokens, "<u4").tobytes() for tokens in ([5, 70_000, 9], [9, 9, 5, 70_000, 5])
    )
    vocabulary = fit_vocabulary(NgramSpec("tokens", 2), [training_row])
    matches = vocabulary.match_ngrams(
        pa.record_batch({"tokens": [training_row, test_row]})[1:], with_start_positions=True
    )
    assert (
        len(vocabulary) == 2
        and matches.start_positions.tolist() == [2]
        and matches.oov_counts.tolist() == [[3]]
    )


def test_bags_concatenate_and_take_preserve_rows():
    first, second = (
        NgramBags(np.array([0, 2, 2]), np.int32([4, 5])),
        NgramBags(np.array([0, 1]), np.int32([9])),
    )
    selected = NgramBags.concatenate([first, second]).take(np.array([2, 1, 0]))
    assert (selected.offsets.tolist(), selected.ngram_ids.tolist()) == ([0, 1, 1, 3], [9, 4, 5])
