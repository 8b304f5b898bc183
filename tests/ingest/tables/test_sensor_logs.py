import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idscore.api.sources import ReaderSettings, SourceSpec, TableLayout
from idscore.errors import InputError
from idscore.ingest.decoders.table import NO_FLOWS_WARNING
from idscore.ingest.files.sensor_files import SENSOR_FILE_REASON, LogName, parse_log_name
from idscore.ingest.sources.listing import resolve_inputs
from idscore.ingest.tables import line_blocks
from idscore.ingest.tables.sensor_logs import HEADERLESS_REASON, NON_FLOW_REASON
from idscore.reader.record_reader import decode_bytes, read_batches
from idscore.records.read_statistics import ReadStatistics
from idscore.storage.router import Storage
from tests.ingest.reading import read_column, read_rows
from tests.ingest.sensor_directories import (
    FAST_LOG,
    SURICATA_STATS,
    build_conn_records,
    build_other_zeek_logs,
    format_json,
    format_tagged_json,
    format_tsv,
    write_files,
    write_zeek_directory,
)
from tests.ingest.tables.test_layouts import EVE_FLOW_EVENT
from tests.meter.crafting import build_pcap, build_udp_packet

FORMATS = [format_tsv, format_json, format_tagged_json]


def read_paths(*paths, source=None, **settings):
    statistics = ReadStatistics()
    entries = resolve_inputs(Storage(), list(map(str, paths)))
    batches = list(read_batches(Storage(), entries, ReaderSettings(**settings), statistics, source))
    return [row for batch in batches for row in batch.to_pylist()], statistics


def get_ports(records):
    return [record["src_port"] for record in records]


@pytest.mark.parametrize("access", ["directory", "files", "tar"])
@pytest.mark.parametrize("is_archived", [True, False])
@pytest.mark.parametrize("format_log", FORMATS)
def test_zeek_directory_yields_only_conn_records(tmp_path, format_log, is_archived, access):
    directory = tmp_path / "2023-11-14"
    line_count = write_zeek_directory(directory, build_conn_records(3), format_log, is_archived)
    paths = {
        "directory": [directory],
        "files": sorted(directory.iterdir()),
        "tar": [shutil.make_archive(tmp_path / "day", "gztar", directory)],
    }
    records, statistics = read_paths(*paths[access])
    assert get_ports(records) == [40000, 40001, 40002]
    assert statistics.skipped[NON_FLOW_REASON] == line_count
    assert not statistics.warnings


def test_zeekcontrol_statistics_and_extracted_files_are_skipped(tmp_path):
    write_zeek_directory(tmp_path / "2023-11-14", build_conn_records(2))
    write_zeek_directory(tmp_path / "current", build_conn_records(1, 2), is_archived=False)
    auxiliary = {
        "stats/meta.dat": "node zeek standalone localhost\n",
        "stats/www/zeek.cpu.csv": "time,parent\n1700000000,3\n",
        "current/extract_files/extract-1-HTTP-F1": b"MZ\0\0",
    }
    write_files(tmp_path, auxiliary | {"stats/stats.log": "1700000000.0 zeek parent cpu 3\n"})
    records, statistics = read_paths(tmp_path)
    assert get_ports(records) == [40000, 40001, 40002]
    assert statistics.skipped[SENSOR_FILE_REASON] == len(auxiliary)


@pytest.fixture
def suricata_directory(tmp_path):
    alert = EVE_FLOW_EVENT | {
        "event_type": "alert",
        "alert": {"signature": "Example", "category": "Web attack"},
    }
    alert["timestamp"] = EVE_FLOW_EVENT["flow"]["start"]
    contents = {
        "eve.json": format_json(
            "", [{"timestamp": EVE_FLOW_EVENT["timestamp"], "event_type": "stats"}, alert, EVE_FLOW_EVENT]
        ),
        "eve.json.1.gz": "",
        "eve-dns.json": format_json("", [{"timestamp": EVE_FLOW_EVENT["timestamp"], "event_type": "dns"}]),
        "fast.log": FAST_LOG,
        "fast.log.1": b"\0" * 600 + FAST_LOG.encode(),
        "stats.log": SURICATA_STATS,
        "suricata.log": "[1 - Suricata-Main] 2023-11-14 22:13:20 Notice: threads: Engine started.\n",
        "acme-output.log": "an output, of a plugin\n",
        "log.pcap.1700000000": build_pcap([build_udp_packet()]),
        f"filestore/ab/{'ab' * 32}": b"MZ\0\0",
        "certs/1700000000.1-1.pem": "-----BEGIN CERTIFICATE-----\n",
    }
    write_files(tmp_path / "suricata", contents)
    return tmp_path / "suricata"


def test_suricata_directory_yields_only_flow_events(suricata_directory):
    records, statistics = read_paths(suricata_directory)
    assert get_ports(records) == [40000]
    assert statistics.skipped == {
        NON_FLOW_REASON: 7,
        SENSOR_FILE_REASON: 4,
        "lines whose event_type is not flow": 3,
    }
    assert not statistics.warnings


def test_labels_from_accepts_a_suricata_directory(suricata_directory):
    source = SourceSpec(url="unused", labels_from=str(suricata_directory))
    (record,), _ = read_paths(suricata_directory, source=source)
    assert record["label"] == "Web attack"


def test_other_tables_in_a_conn_log_directory_are_read(tmp_path):
    conn = format_json("conn", build_conn_records(1))
    write_files(tmp_path, {"conn.log": conn, "monday.log": conn, "table.csv": "sport,size\n7,1\n"})
    assert get_ports(read_paths(tmp_path)[0]) == [40000, 40000, 7]


def test_zeek_logs_with_a_json_extension_are_selected_by_name(tmp_path):
    logs = build_other_zeek_logs() | {"conn": build_conn_records(1, 5)[0]}
    del logs["acme_plugin"]
    write_files(tmp_path, {f"{name}.json": format_json(name, [record]) for name, record in logs.items()})
    records, statistics = read_paths(tmp_path)
    assert (get_ports(records), statistics.skipped) == ([40005], {NON_FLOW_REASON: len(logs) - 1})


@pytest.mark.parametrize("first_type", ["known_hosts", "loaded_scripts"])
@pytest.mark.parametrize("format_log", [format_json, format_tagged_json])
def test_mixed_json_stream_is_filtered_whatever_its_first_line(first_type, format_log):
    others = build_other_zeek_logs()
    log = format_json("", [others[first_type]]) + format_log("dns", [others["dns"]])
    assert read_column("src_port", log + format_log("conn", build_conn_records(2))) == [40000, 40001]


@pytest.mark.parametrize("format_log", [format_tsv, format_json])
def test_skipped_conn_log_with_nonstandard_path_emits_warning(tmp_path, format_log):
    logs = {name: format_log(name, build_conn_records(1)) for name in ("conn", "conn_eth0")}
    write_files(tmp_path, {f"{name}.22:00:00-23:00:00.log": log for name, log in logs.items()})
    records, statistics = read_paths(tmp_path)
    assert len(records) == len(statistics.warnings) == 1 and "'conn_eth0'" in statistics.warnings[0]


def test_sensor_directory_skips_host_log_formats_and_binary_logs_but_reads_flow_tables(suricata_directory):
    access_line = '192.0.2.7 - - [14/Nov/2023:22:13:20 +0000] "GET / HTTP/1.1" 200 5\n'
    flow_table = "src_ip,dst_ip,sport,size\n192.0.2.7,192.0.2.8,7,1\n"
    write_files(
        suricata_directory, {"http.log": access_line, "acme.log": b"\0\0a\n", "flows.log": flow_table}
    )
    assert get_ports(read_paths(suricata_directory)[0]) == [40000, 7]


def test_eve_stats_event_does_not_count_towards_the_column_limit():
    counters = {f"counter{index}": index for index in range(5000)}
    stats = {"timestamp": EVE_FLOW_EVENT["timestamp"], "event_type": "stats", "stats": counters}
    assert read_column("src_port", format_json("", [stats, EVE_FLOW_EVENT])) == [40000]


def test_rows_before_the_first_fields_line_are_counted():
    statistics, log = ReadStatistics(), format_tsv("conn", build_conn_records(2))
    assert len(read_rows(log.split("\n", 3)[3] + log, statistics=statistics)) == 2
    assert statistics.skipped[HEADERLESS_REASON] == 2


def test_files_named_as_sensor_output_are_read_without_a_sensor_log(tmp_path):
    write_files(
        tmp_path,
        {"log.pcap.1": build_pcap([build_udp_packet()]), "acme.log": '{"ts":1,"sport":7,"size":1}\n'},
    )
    assert len(read_paths(tmp_path)[0]) == 2


@pytest.mark.parametrize("format_log", [format_tsv, format_tagged_json])
def test_declared_type_overrides_the_file_name(tmp_path, format_log):
    conn, conn_long = (format_log(name, build_conn_records(1)) for name in ("conn", "conn_long"))
    write_files(tmp_path, {"stats.log": conn, "conn.log": conn_long})
    (record,), _ = read_paths(tmp_path)
    assert record["source_file"].endswith("stats.log")


def test_custom_layout_selects_another_zeek_log():
    layout = TableLayout(name="DNS", recognised_by=["query"], categories=["query"])
    log = format_tsv("dns", [build_other_zeek_logs()["dns"]])
    assert read_column("query", log, layouts=[layout]) == ["shop.example"]


def test_input_without_flows_gives_one_warning(tmp_path):
    write_files(tmp_path, {"fast.log": FAST_LOG, "dns.log": format_tsv("dns", [{"ts": 1}])})
    records, statistics = read_paths(tmp_path)
    assert (records, statistics.warnings) == ([], [NO_FLOWS_WARNING])


@given(
    sections=st.lists(
        st.tuples(st.sampled_from(["conn", *build_other_zeek_logs()]), st.integers(1, 4), st.booleans()),
        min_size=1,
        max_size=6,
    ),
    format_log=st.sampled_from([format_tsv, format_tagged_json]),
    block_bytes=st.integers(16, 2000),
    line_ending=st.sampled_from(["\n", "\r\n"]),
)
def test_concatenated_logs_yield_their_conn_records(sections, format_log, block_bytes, line_ending):
    log, expected_ports, other_line_count = "", [], 0
    for log_type, record_count, is_reordered in [*sections, ("conn", 1, False)]:
        if log_type == "conn":
            records = build_conn_records(record_count, len(expected_ports))
            expected_ports += [record["id.orig_p"] for record in records]
        else:
            records = [build_other_zeek_logs()[log_type]] * record_count
            other_line_count += record_count
        log += format_log(
            log_type, [dict(reversed(record.items())) if is_reordered else record for record in records]
        )
    statistics = ReadStatistics()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_blocks, "BLOCK_BYTES", block_bytes)
        data = log.replace("\n", line_ending).encode()
        batches = list(decode_bytes(data, "-", ReaderSettings(host_windows=False), statistics))
    assert [port for batch in batches for port in batch["src_port"].to_pylist()] == expected_ports
    assert statistics.skipped[NON_FLOW_REASON] == other_line_count


@pytest.mark.parametrize("format_log", FORMATS)
def test_conn_records_after_many_other_lines_are_found(format_log):
    log = format_log("dns", [build_other_zeek_logs()["dns"]] * 3000) + format_log(
        "conn", build_conn_records(2)
    )
    assert read_column("src_port", log) == [40000, 40001]


@pytest.mark.parametrize(("format_log", "line_number"), [(format_tsv, 15), (format_tagged_json, 4)])
def test_error_in_a_later_section_names_the_line_in_the_file(format_log, line_number):
    first, second, third = build_conn_records(3)
    log = format_log("conn", [first]) + format_log("x509", [{"ts": 1}])
    with pytest.raises(InputError, match=f"line {line_number}, column 'orig_pkts'"):
        read_rows(log + format_log("conn", [second, third | {"orig_pkts": "few"}]))


@pytest.mark.parametrize("key_style", ["id_{}", "ID.{}", "nested", "mixed"])
def test_address_key_styles_yield_the_same_records(key_style):
    def rename_id_keys(record, template):
        other_fields = {key: value for key, value in record.items() if not key.startswith("id.")}
        id_fields = {key[3:]: value for key, value in record.items() if key.startswith("id.")}
        return other_fields | (
            {"id": id_fields}
            if template == "nested"
            else {template.format(key): id_fields[key] for key in id_fields}
        )

    records = build_conn_records(2)
    templates = ["id.{}", "id_{}"] if key_style == "mixed" else [key_style] * 2
    log = "".join(
        json.dumps(record) + "\n" for record in map(rename_id_keys, records, templates, strict=True)
    )
    assert read_rows(log) == read_rows(format_json("conn", records))


@pytest.mark.parametrize("format_log", FORMATS)
def test_ip_proto_gives_the_protocol_and_no_feature(format_log):
    values = [("unknown_transport", 50), ("tcp", 6), ("icmp", 58), ("unknown_transport", 65535)]
    log = format_log(
        "conn",
        [build_conn_records(1)[0] | {"proto": proto, "ip_proto": ip_proto} for proto, ip_proto in values],
    )
    records = read_rows(log)
    assert [record["protocol"] for record in records] == [50, 6, 58, None]
    assert "ip_proto" not in records[0]


@pytest.mark.parametrize("line_indices", [[3, 4, 5], [2, 3, 4, 5], [4]])
def test_trailing_separator_is_ignored(line_indices):
    log = format_tsv("conn", build_conn_records(3))
    lines = [line + "\t" * (index in line_indices) for index, line in enumerate(log.split("\n"))]
    assert read_rows("\n".join(lines)) == read_rows(log)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("conn.log", LogName("conn", "log")),
        ("conn-summary.22:00:00-23:00:00.log.gz", LogName("conn-summary", "log", True)),
        ("dns.22_00_00-23_00_00.log", LogName("dns", "log", True)),
        ("conn_long_20231114_22:00:00-23:00:00+0000.log.gz", LogName("conn_long", "log", True)),
        ("x509.2023-11-14-22-00-00.log", LogName("x509", "log")),
        ("json_streaming_conn.1.log", LogName("conn", "log")),
        ("fast.log-20231114.gz", LogName("fast", "log")),
        ("eve.7.json", LogName("eve", "json")),
        ("flows.csv", LogName()),
    ],
)
def test_parse_log_name_extracts_type_extension_and_rotation(name, expected):
    assert parse_log_name(f"logs/{name}") == expected
