import re
from urllib.parse import quote_plus

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.detection.bundle import Bundle
from idscore.detection.evidence import payload_spans
from idscore.detection.evidence.types import FeatureEvidence, SpanEvidence
from idscore.features.encoder import Feature
from idscore.features.ngrams.counting import NgramCounter
from idscore.features.ngrams.ngram_spec import NgramSpec
from idscore.features.ngrams.vocabulary import Vocabulary
from idscore.ingest.sources.listing import resolve_inputs
from idscore.reader.record_reader import read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage


def test_span_evidence_locates_an_inserted_injection(model, synthetic_directory):
    bundle, entries = (
        Bundle.open(Storage(), str(model)),
        resolve_inputs(Storage(), [f"{synthetic_directory}/live.pcap"]),
    )
    batch = pa.concat_batches(
        list(read_batches(Storage(), entries, bundle.reader_settings, ReadStatistics()))
    )
    payloads = batch["src_payload"].to_pylist()
    rows = [row for row, data in enumerate(payloads) if data.startswith(b"GET /item") and b"%27" not in data]
    injection = quote_plus("' UNION SELECT NULL, NULL, 7 --").encode()
    # Every second injection is in a header, which never occurred in training.
    offsets = [payloads[row].index(b"\r\n\r\n" if row % 2 else b" HTTP/") for row in rows]
    injected_payloads = [
        payloads[row][:offset] + injection + payloads[row][offset:]
        for row, offset in zip(rows, offsets, strict=True)
    ]
    batch = (
        batch.take(rows).drop_columns("src_payload").append_column("src_payload", pa.array(injected_payloads))
    )
    assert len(rows) > 20
    for evidence, offset in zip(bundle.find_evidence(batch), offsets, strict=True):
        first, last = map(
            int,
            re.search(
                r"src_payload bytes (\d+) to (\d+)", " ".join(item.describe(False) for item in evidence)
            ).groups(),
        )
        assert abs(first - offset) <= 5 and abs(last + 1 - offset - len(injection)) <= 5


def test_span_without_attack_labels_is_the_out_of_vocabulary_run():
    calls = pa.array([np.array(trace, "<u4").tobytes() for trace in [[1, 2, 3] * 4] * 2])
    counter = NgramCounter(NgramSpec("tokens", 1))
    counter.add(calls, np.zeros(2, bool))
    vocabulary = Vocabulary.from_candidates({counter.spec: counter.select_candidates(9)}, 9)
    unfamiliar_trace = np.array([1, 2, 3, 59, 60, 1, 2], "<u4").tobytes()
    batch = pa.record_batch({"tokens": [unfamiliar_trace, unfamiliar_trace, b""], "call_count": [7, 7, 0]})[
        1:
    ]
    spans = payload_spans.find_candidate_spans(vocabulary, np.zeros(3), "tokens", batch["tokens"])
    assert spans.tolist() == [[[0, 0], [0, 0]], [[3, 5], [0, 0]], [[0, 7], [0, 0]]]
    assert (
        SpanEvidence("tokens", unfamiliar_trace, 3, 5, is_trace=True).describe(True)
        == "calls 4 to 5 of 7 are unlike normal: 59 60"
    )


@given(st.lists(st.tuples(st.binary(), st.binary(), st.binary()), min_size=1))
def test_remove_spans_deletes_exactly_the_span(parts):
    column = pa.array([b"sliced off", *(b"".join(part) for part in parts)])[1:]
    spans = np.array([(len(prefix), len(prefix + middle)) for prefix, middle, _ in parts])
    assert payload_spans.remove_spans(column, spans).to_pylist() == [
        prefix + suffix for prefix, _, suffix in parts
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (123456, "size=123456, above normal (0.5 to 900)"),
        (1 / 32, "size=0.0312, below normal (0.5 to 900)"),
        (900.25, "size=900.25, above normal (0.5 to 900)"),
        (800, "size=800, within normal (0.5 to 900) but above the usual 40"),
        (np.nan, "size is missing, unlike normal (0.5 to 900)"),
    ],
)
def test_numeric_evidence_states_the_value_and_normal_range(value, expected):
    assert (
        FeatureEvidence(Feature("size", [0, 1], benign_percentiles=[0.5, 40, 900]), value).describe(False)
        == expected
    )


def test_strings_and_bytes_are_quoted_and_escaped_only_with_show_payloads():
    note = Feature("note", categories=["ok", "late"], benign_percentiles=[0, 0, 0])
    assert FeatureEvidence(note, 1, "late").describe(False) == "note holds unusual text (not shown)"
    assert FeatureEvidence(note, 2, "a\nb").describe(True) == r'note="a\nb", rare (usually "ok")'
    span = SpanEvidence("dst_payload", b'ab"\\\x1b\xff\r\nz', 2, 8)
    sentence = "dst_payload bytes 2 to 7 of 9 are unlike normal"
    assert span.describe(False) == sentence
    assert span.describe(True) == sentence + r': "\"\\\x1b\xff\r\n"'
