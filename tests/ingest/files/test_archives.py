import gzip
import io
import lzma
import tarfile
import tempfile
from itertools import permutations

import pyarrow as pa
import pytest

from idscore.errors import InputError
from tests.ingest.reading import CUSTOM_CSV, read_path, read_rows
from tests.meter.crafting import TcpConnectionBuilder, build_pcap

CSV_BYTES = CUSTOM_CSV.encode()
CODECS = {"uncompressed": bytes, "gzip": gzip.compress, "xz": lzma.compress}
CODECS["zstd"] = lambda data: pa.compress(data, "zstd", asbytes=True)


def build_tar(files, tar_format=tarfile.GNU_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def read_content(directory, content):
    """Write `content` to the file `all` in `directory`. Return its records and read statistics."""
    (directory / "all").write_bytes(content)
    return read_path(directory / "all")


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_input_yields_the_same_records(codec):
    assert read_rows(CODECS[codec](CSV_BYTES)) == read_rows(CSV_BYTES)
    capture = build_pcap(TcpConnectionBuilder().build_session())
    assert read_rows(CODECS[codec](capture)) == read_rows(capture)


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("codec", CODECS)
def test_archive_yields_its_visible_non_empty_members(tmp_path, codec, tar_format):
    long_name = "é" * 200
    files = {
        "./d/a.csv": CSV_BYTES,
        "d/._a.csv": b"\0\5",
        "d/_SUCCESS": b"",
        long_name: gzip.compress(CSV_BYTES),
    }
    table, statistics = read_content(tmp_path, CODECS[codec](build_tar(files, tar_format)))
    expected_urls = 3 * [f"{tmp_path}/all/d/a.csv"] + 3 * [f"{tmp_path}/all/{long_name}"]
    assert table["source_file"].to_pylist() == expected_urls
    assert (statistics.file_count, statistics.skipped.total(), statistics.warnings) == (2, 2, [])


@pytest.mark.parametrize("order", ["".join(permutation) for permutation in permutations("cab")])
def test_flow_spans_archive_members_in_any_stored_order(order, tmp_path, monkeypatch):
    (spool_directory := tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool_directory))
    packets = list(enumerate(TcpConnectionBuilder().build_session()))
    captures = {
        "c": build_pcap(packets[:2]),
        "a": gzip.compress(build_pcap(packets[2:4])),
        "b": build_pcap(packets[4:]),
    }
    flows, statistics = read_content(
        tmp_path, build_tar({name: captures[name] for name in order} | {"empty.pcap": build_pcap([])})
    )
    expected_flows = read_content(tmp_path, build_pcap(packets))[0]
    assert flows.drop_columns("source_file").equals(expected_flows.drop_columns("source_file"))
    assert (statistics.file_count, statistics.warnings, list(spool_directory.iterdir())) == (4, [], [])


TWO_FILE_TAR = build_tar({"a": CSV_BYTES, "b": CSV_BYTES})
INVALID_ARCHIVES = {
    "truncated in a member": (TWO_FILE_TAR[:600], "all/a: cannot be read to its end"),
    "truncated between members": (TWO_FILE_TAR[:1024], "all: cannot be read as a tar archive"),
    "corrupt header": (TWO_FILE_TAR[:1024] + b"x" + TWO_FILE_TAR[1025:], "bad checksum"),
    "concatenated archives": (TWO_FILE_TAR + TWO_FILE_TAR, "data follows the end-of-archive marker"),
    "truncated xz": (lzma.compress(TWO_FILE_TAR)[:-8], "all: cannot be read to its end"),
    "corrupt xz": (lzma.compress(TWO_FILE_TAR)[:60] + bytes(99), "all: cannot be read to its end"),
    "nested": (build_tar({"in.tar": TWO_FILE_TAR}), "all/in.tar: an archive cannot be read here"),
    "unknown member format": (build_tar({"story": b"Prose."}), "all/story: unrecognized file format"),
    "no file": (build_tar({".hidden": CSV_BYTES}), "contains no file"),
    "oversized name": (build_tar({"a": CSV_BYTES, "n" * 2**21: CSV_BYTES}), "longer than 1 MiB"),
}


@pytest.mark.parametrize("case", INVALID_ARCHIVES)
def test_invalid_archive_raises_input_error(tmp_path, case):
    content, message = INVALID_ARCHIVES[case]
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, content)


def test_archive_in_memory_is_rejected():
    with pytest.raises(InputError, match="Unpack it first"):
        read_rows(TWO_FILE_TAR)
