"""Scores synthetic requests at startup, so that no client waits for imports or JIT compilation."""

import json
from collections.abc import Sequence
from contextlib import suppress

from idscore.api.serving import HttpScoringSettings
from idscore.detection.bundle import Bundle
from idscore.errors import InputError
from idscore.service.http.scoring import JSON_MEDIA_TYPE, score_request
from idscore.synthetic.benign_traffic import add_benign_traffic
from idscore.synthetic.pcap_builder import CaptureBuilder


def _build_json_body(bundle: Bundle) -> bytes:
    """Return JSON rows that span each feature's range, so that they reach many nodes of the tree."""
    encoder, rows = bundle.scorer.encoder, []
    for row_index in range(32):
        row: dict[str, object] = dict.fromkeys(encoder.vocabulary.columns, bytes(range(4 * row_index)).hex())
        for feature in encoder.features:
            values: Sequence[object] = (
                feature.categories or [int(edge) for edge in feature.bin_edges or ()] or [None]
            )
            row[feature.name] = values[row_index % len(values)]
        rows.append(row)
    return json.dumps(rows).encode()


def _build_capture_body() -> bytes:
    capture = CaptureBuilder("warm", 1_700_000_000, 60)
    add_benign_traffic(capture, 10)
    return capture.to_pcap()


def warm_up_scoring(bundle: Bundle) -> None:
    """Score one JSON request and one capture with `bundle`, and discard the results."""
    for body, media_type in ((_build_json_body(bundle), JSON_MEDIA_TYPE), (_build_capture_body(), "")):
        # A model trained on tables or host data cannot score a capture.
        with suppress(InputError):
            score_request(bundle, body, media_type, HttpScoringSettings())
