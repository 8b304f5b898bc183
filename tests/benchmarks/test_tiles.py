import gzip

from benchmarks.tiles import FIRST_TILE_TIME, SECOND, tile_captures, tile_rows, truncate_capture
from tests.synthetic.frames import has_valid_checksums, read_ip_packets


def test_tile_captures_writes_ordered_distinct_flows_with_valid_checksums(synthetic_directory, tmp_path):
    samples = [synthetic_directory / "train" / name for name in ("port-scan.pcap", "beacon.pcap")]
    for sample in samples:
        (tmp_path / f"{sample.name}.gz").write_bytes(gzip.compress(sample.read_bytes()))
    size = 3 * sum(sample.stat().st_size for sample in samples)
    tile_captures(sorted(tmp_path.glob("*.gz")), tmp_path / "tiled.pcap", size)

    original = [ip for sample in samples for _, ip in read_ip_packets(sample)]
    times, tiled = zip(*read_ip_packets(tmp_path / "tiled.pcap"), strict=True)
    assert list(times) == sorted(times)
    assert len(tiled) == 3 * len(original)
    assert len({(ip.src, ip.dst) for ip in tiled}) == 3 * len({(ip.src, ip.dst) for ip in original})
    assert all(map(has_valid_checksums, tiled))


def test_tile_rows_repeats_lines_up_to_row_count(tmp_path):
    (tmp_path / "table.gz").write_bytes(gzip.compress(b"a,1\r\nb,2"))
    tile_rows([tmp_path / "table.gz"], tmp_path / "tiled.csv", 3)
    assert (tmp_path / "tiled.csv").read_text() == "a,1\nb,2\na,1\n"


def test_truncated_capture_ends_at_first_tile_time(synthetic_directory, tmp_path):
    sample = synthetic_directory / "train/beacon.pcap"
    (tmp_path / "sample.gz").write_bytes(gzip.compress(sample.read_bytes()))
    truncate_capture(tmp_path / "sample.gz", tmp_path / "cut.pcap", 0.5)
    times = [time for time, _ in read_ip_packets(tmp_path / "cut.pcap")]
    assert len(times) == round(len(list(read_ip_packets(sample))) / 2)
    assert times[-1] == FIRST_TILE_TIME / SECOND
