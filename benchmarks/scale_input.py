"""Large labelled captures: one synthetic hour of each label, repeated, and varied so that no two flows agree.

Each copy has different timing, digits, a few letters, and encrypted bytes. Sizes and addresses repeat, and
checksums become invalid. These captures are for measuring performance, not accuracy.
"""

from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

import numpy as np

from idscore.synthetic.attacks import ATTACK_GENERATORS
from idscore.synthetic.benign_traffic import EXTERNAL_CLIENTS, add_benign_traffic
from idscore.synthetic.pcap_builder import TCP, CaptureBuilder

FLOWS_PER_HOUR = 14_000
_ACTIVITIES, _CAMPAIGNS, _CAMPAIGN_FLOWS = 5170, 3, 58
"""One flow in twenty is an attack."""
_START, _HOUR = 1_736_154_000, 3600
_FILE_HEADER, _RECORD_HEADER = 24, 16
_CHANGED_LETTER_FRACTION = 0.01


def _generate_hour_captures() -> dict[str, CaptureBuilder]:
    builders = {
        label: CaptureBuilder(f"scale {label}", _START, _HOUR) for label in ("benign", *ATTACK_GENERATORS)
    }
    add_benign_traffic(builders["benign"], _ACTIVITIES)
    for family, generate_attack in ATTACK_GENERATORS.items():
        for source in builders[family].random.sample(EXTERNAL_CLIENTS, _CAMPAIGNS):
            generate_attack(builders[family], source, _CAMPAIGN_FLOWS)
    return builders


def _get_payload_offset(frame: bytes) -> int:
    return 34 + (frame[46] >> 4 << 2 if frame[23] == TCP else 8)


def _generate_copies(builder: CaptureBuilder, copy_count: int) -> Iterator[bytes]:
    """Yield a pcap file header, then the records of each of `copy_count` randomized copies of `builder`."""
    times, frames = zip(*sorted(builder.packets, key=itemgetter(0)), strict=True)
    data, rng = np.frombuffer(builder.to_pcap(), np.uint8).copy(), np.random.default_rng(0)
    offsets = _FILE_HEADER + np.cumsum([0, *(_RECORD_HEADER + len(frame) for frame in frames)])
    is_payload = np.zeros(len(data), bool)
    for start, stop, frame in zip(offsets, offsets[1:], frames, strict=False):
        is_payload[start + _RECORD_HEADER + _get_payload_offset(frame) : stop] = True
    # Text has no high bytes, and ciphertext has one in almost any five.
    is_ciphertext = is_payload & (np.convolve(is_payload & (data >= 128), np.ones(5, bool), "same") > 0)
    ciphertext_offsets = np.flatnonzero(is_ciphertext)
    digits, letters = (
        np.flatnonzero(is_payload & ~is_ciphertext & (data >= first) & (data <= last))
        for first, last in (b"09", b"az")
    )
    gaps = np.diff(times, prepend=builder.start_time)
    yield data[:_FILE_HEADER].tobytes()
    for index in range(copy_count):
        copy, changed = data.copy(), rng.choice(letters, int(len(letters) * _CHANGED_LETTER_FRACTION))
        for byte_offsets, first, last in ((ciphertext_offsets, 0, 255), (digits, *b"09"), (changed, *b"az")):
            copy[byte_offsets] = rng.integers(first, last, len(byte_offsets), np.uint8, endpoint=True)
        elapsed_seconds = 2 * _HOUR * index + np.cumsum(gaps * rng.uniform(0.7, 1.3, len(gaps)))
        timestamps = np.stack([_START + elapsed_seconds // 1, elapsed_seconds % 1 * 1e6], axis=1).astype(
            "<u4"
        )
        copy[offsets[:-1, None] + np.arange(8)] = timestamps.view(np.uint8)
        yield copy[_FILE_HEADER:].tobytes()


def write_captures(directory: Path, flow_count: int) -> list[Path]:
    """Write <label>.pcap for each label, with about `flow_count` flows in total, unless all files exist."""
    paths = [directory / f"{label}.pcap" for label in ("benign", *ATTACK_GENERATORS)]
    if not all(path.exists() for path in paths):
        directory.mkdir(parents=True, exist_ok=True)
        for path, builder in zip(paths, _generate_hour_captures().values(), strict=True):
            with (temporary_path := path.with_suffix(".part")).open("wb") as file:
                file.writelines(_generate_copies(builder, max(round(flow_count / FLOWS_PER_HOUR), 1)))
            temporary_path.replace(path)
    return paths
