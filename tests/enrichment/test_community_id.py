"""Community IDs, compared with hashlib and with the specification's reference values."""

import base64
import gzip
import hashlib
import ipaddress
import json
import struct

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idscore.enrichment.community_id import TUPLE_COLUMNS, compute_community_ids
from tests.meter.metering import meter_files

COLUMN_TYPES = (pa.string(), pa.int32(), pa.string(), pa.int32(), pa.int32())


def build_tuple_batch(*rows, types=COLUMN_TYPES):
    columns = [pa.array([row[i] for row in rows], data_type) for i, data_type in enumerate(types)]
    return pa.record_batch(columns, names=TUPLE_COLUMNS)


def compute_ids(*rows):
    return compute_community_ids(build_tuple_batch(*rows)).to_pylist()


def compute_reference_id(src, src_port, dst, dst_port, protocol):
    (lower_address, lower_port), (upper_address, upper_port) = sorted(
        [(src.packed, src_port), (dst.packed, dst_port)]
    )
    ports = struct.pack("!HH", lower_port, upper_port) if protocol in (6, 17, 132) else b""
    digest = hashlib.sha1(b"\0\0" + lower_address + upper_address + bytes([protocol, 0]) + ports).digest()
    return "1:" + base64.b64encode(digest).decode()


PORTS = st.integers(0, 65535)
SPARSE_IPV6 = st.lists(st.sampled_from([0, 0, 1, 0xFFFF, 0xAB0]), min_size=8, max_size=8).map(
    lambda groups: ipaddress.IPv6Address(struct.pack("!8H", *groups))
)
ADDRESS_PAIRS = st.one_of(
    [
        st.tuples(addresses, addresses)
        for addresses in (st.ip_addresses(v=4), st.ip_addresses(v=6), SPARSE_IPV6)
    ]
)


@settings(derandomize=True, deadline=None)
@given(ADDRESS_PAIRS, PORTS, PORTS, st.sampled_from([6, 17, 132, 47, 50]))
def test_id_matches_hashlib_for_both_directions_and_address_formats(pair, src_port, dst_port, protocol):
    src, dst = pair
    assert compute_ids(
        (str(src), src_port, str(dst), dst_port, protocol),
        (dst.exploded.upper(), dst_port, src.exploded, src_port, protocol),
    ) == 2 * [compute_reference_id(src, src_port, dst, dst_port, protocol)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from(["", "", "1", "aB", "ffff", "12345", "g", "1.2.3.4", "1.2.3", "1.2.3.256"]),
        max_size=10,
    )
)
def test_address_parser_accepts_the_same_strings_as_ipaddress(parts):
    address_string = ":".join(parts)
    try:
        address = ipaddress.ip_address(address_string)
    except ValueError:
        expected = None
    else:
        expected = compute_reference_id(address, 1, address, 2, 6)
    assert compute_ids((address_string, 1, address_string, 2, 6)) == [expected]


def test_icmp_request_and_reply_have_the_same_id():
    request, reply = compute_ids(("10.0.0.2", 8, "10.0.0.1", 0, 1), ("10.0.0.1", 0, "10.0.0.2", 0, 1))
    assert request == reply is not None


def test_icmp_error_id_depends_on_direction():
    forward_id, reverse_id = compute_ids(("10.0.0.2", 3, "10.0.0.1", 3, 1), ("10.0.0.1", 3, "10.0.0.2", 3, 1))
    assert forward_id != reverse_id


def test_incomplete_tuple_gives_null_unless_protocol_has_no_ports():
    *incomplete, portless = compute_ids(
        (None, 1, "10.0.0.1", 2, 6),
        ("10.0.0.2", None, "10.0.0.1", 2, 6),
        ("10.0.0.2", 1, "10.0.0.1", 2, None),
        ("10.0.0.2", 1, "::1", 2, 6),
        ("00:16:3e:00:00:01", 1, "00:16:3e:00:00:02", 2, 6),
        ("10.0.0.2", None, "10.0.0.1", None, 47),
    )
    assert incomplete == [None] * 5
    assert portless is not None


def test_sliced_empty_and_retyped_batches_give_the_same_ids():
    rows = [("10.0.0.2", port, "10.0.0.1", 80 if port % 3 else None, 6) for port in range(20)]
    dictionary_type = pa.dictionary(pa.int32(), pa.string())
    retyped_batch = build_tuple_batch(
        *rows, types=(dictionary_type, pa.int64(), pa.large_string(), pa.float64(), pa.uint8())
    )
    assert (
        compute_community_ids(build_tuple_batch(*rows).slice(11, 5)).to_pylist() == compute_ids(*rows)[11:16]
    )
    assert compute_community_ids(retyped_batch).to_pylist() == compute_ids(*rows)
    assert compute_ids() == []


@pytest.mark.public_data
def test_reference_tuples_and_captures_give_reference_ids(shared_directory):
    data_directory = shared_directory / "data/captures/formats/community-id"
    baseline = json.loads((data_directory / "baseline_deflt.json").read_text())
    expected = [row["communityid"] for row in baseline]
    rows = [(row["saddr"], row["sport"], row["daddr"], row["dport"], row["proto"]) for row in baseline]
    assert compute_ids(*rows) == expected
    flows, _ = meter_files([gzip.decompress((data_directory / "combined.pcap.gz").read_bytes())])
    assert set(compute_community_ids(flows).to_pylist()) == set(expected)
