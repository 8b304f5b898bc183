import io
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from idscore.api.sources import TableLayout
from idscore.errors import InputError
from idscore.ingest.tables.layouts import get_meter_features, load_catalogue
from idscore.ingest.tables.sensor_logs import NON_FLOW_REASON
from idscore.records.read_statistics import ReadStatistics
from idscore.records.schema import get_feature_names
from tests.ingest.reading import CUSTOM_CSV, read_column, read_records, read_rows
from tests.meter.crafting import build_pcap, build_udp_packet

EXPECTED_FLOW = {
    "src_ip": "10.0.0.1",
    "src_port": 40000,
    "dst_ip": "10.0.0.2",
    "dst_port": 80,
    "protocol": 6,
    "duration": 1.5,
    "src_packets": 5,
    "dst_packets": 4,
    "src_bytes": 400,
    "dst_bytes": 900,
    "state": "SF",
}
ZEEK_CONN_RECORD = {
    "ts": 1700000000.25,
    "uid": "C1",
    "id.orig_h": "10.0.0.1",
    "id.orig_p": 40000,
    "id.resp_h": "10.0.0.2",
    "id.resp_p": 80,
    "proto": "tcp",
    "duration": 1.5,
    "conn_state": "SF",
    "orig_pkts": 5,
    "orig_ip_bytes": 400,
    "resp_pkts": 4,
    "resp_ip_bytes": 900,
}
EVE_FLOW_EVENT = {
    "timestamp": "2023-11-14T23:20:00.000000+0100",
    "event_type": "flow",
    "src_ip": "10.0.0.1",
    "src_port": 40000,
    "dest_ip": "10.0.0.2",
    "dest_port": 80,
    "proto": "TCP",
    "flow": {
        "pkts_toserver": 5,
        "pkts_toclient": 4,
        "bytes_toserver": 470,
        "bytes_toclient": 956,
        "start": "2023-11-14T23:13:20.250000+0100",
        "end": "2023-11-14T23:13:21.750000+0100",
        "alerted": True,
    },
    "tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"},
}
ARGUS_CSV = (
    "StartTime,Dur,Proto,SrcAddr,Sport,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,SrcPkts\n"
    "2023/11/14 22:13:20.250000,1.5,tcp,10.0.0.1,40000,10.0.0.2,80,FSPA_FSPA,9,1426,470,5\n"
)
KDD_ROW = "0,tcp,http,SF," + ",".join(["1"] * 37)


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_zeek_tsv(record):
    fields, cells = "\t".join(record), "\t".join(map(str, record.values()))
    return f"#separator \\x09\n#fields\t{fields}\n#types\ttime\n{cells}\n#close\t2023\n"


@pytest.mark.parametrize(
    "log",
    [
        format_zeek_tsv(ZEEK_CONN_RECORD),
        format_json_lines(ZEEK_CONN_RECORD),
        format_json_lines(ZEEK_CONN_RECORD | {"ts": "2023-11-14T22:13:20.250000Z"}),
        format_json_lines({"timestamp": EVE_FLOW_EVENT["timestamp"], "event_type": "stats"}, EVE_FLOW_EVENT),
        ARGUS_CSV,
        ARGUS_CSV.replace("TotPkts", "Tot Pkts").replace(",", "\t"),
    ],
)
def test_every_meter_yields_the_same_normalized_flow(log):
    (row,) = read_rows(log)
    assert {name: row[name] for name in EXPECTED_FLOW} == EXPECTED_FLOW
    assert (row["start"].timestamp(), row["end"].timestamp()) == (1700000000.25, 1700000001.75)
    assert not row.keys() & {"uid", "flow_alerted", "event_type"}


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("S_RA", "REJ"),
        ("SPA_SPA", "S1"),
        ("SRA_SA", "RSTO"),
        ("SA_SRA", "RSTR"),
        ("PA_PA", "OTH"),
        ("FIN", "SF"),
    ],
)
def test_argus_flags_become_zeek_states(flags, state):
    assert read_column("state", ARGUS_CSV.replace("FSPA_FSPA", flags)) == [state]


@pytest.mark.parametrize(
    ("packed_port", "icmp_type", "icmp_code", "expected_ports"),
    [("0x0008", 8, 0, (8, 0)), ("0x0103", 3, 1, (3, 1))],
)
def test_icmp_ports_are_type_and_code(packed_port, icmp_type, icmp_code, expected_ports):
    argus = ARGUS_CSV.replace("tcp", "icmp").replace("40000", packed_port)
    eve = format_json_lines(
        EVE_FLOW_EVENT | {"proto": "ICMP", "icmp_type": icmp_type, "icmp_code": icmp_code}
    )
    for (row,) in (read_rows(argus), read_rows(eve)):
        assert (row["src_port"], row["dst_port"], row["state"]) == (*expected_ports, "OTH")


def test_zeek_json_schema_is_independent_of_missing_keys():
    sparse_record = {key: value for key, value in ZEEK_CONN_RECORD.items() if key != "duration"}
    table = read_records(
        format_json_lines(sparse_record),
        format_json_lines(ZEEK_CONN_RECORD | {"service": "http", "local_orig": True}),
    )
    assert table.select(["duration", "service", "local_orig"]).to_pydict() == {
        "duration": [0, 1.5],
        "service": [None, "http"],
        "local_orig": [None, 1],
    }


def test_non_flow_zeek_logs_are_skipped_and_counted():
    statistics = ReadStatistics()
    rows = read_rows(
        format_zeek_tsv({"ts": 1, "uid": "C1", "query": "a"}),
        format_zeek_tsv(ZEEK_CONN_RECORD),
        statistics=statistics,
    )
    assert len(rows) == 1
    assert statistics.skipped[NON_FLOW_REASON] == 1


def test_json_error_names_the_line_number():
    with pytest.raises(InputError, match="file0, line 2: not one JSON object"):
        read_records(format_json_lines(ZEEK_CONN_RECORD) + "{oops\n" + format_json_lines(ZEEK_CONN_RECORD))
    with pytest.raises(InputError, match="line 3, column 'orig_pkts': its text is not a number"):
        read_records(
            format_json_lines(ZEEK_CONN_RECORD)
            + "\n"
            + format_json_lines(ZEEK_CONN_RECORD | {"orig_pkts": "few"})
        )


@pytest.mark.parametrize(
    ("row_suffix", "label"),
    [(",smurf,21", "smurf"), (",smurf,21,", "smurf"), (",normal.", "benign"), ("", None)],
)
def test_kdd_trailing_columns_are_optional(row_suffix, label):
    table = read_records(KDD_ROW + row_suffix + "\n")
    assert len(get_feature_names(table.schema)) == 41
    assert table["label"].to_pylist() == [label]


def test_arff_yields_the_same_records_as_csv():
    names = next(layout for layout in load_catalogue().layouts if "KDD" in layout.name).header[:41]
    header = "".join(f"@attribute '{name}' real\n" for name in [*names, "class"])
    assert read_rows(f"% it's a note\n@relation kdd\n{header}@data\n{KDD_ROW},normal\n") == read_rows(
        KDD_ROW + ",normal\n"
    )


def test_cicflowmeter_header_variants_yield_the_same_records():
    common_suffix = ",Flow Duration,Flow IAT Mean,Fwd IAT Mean,Label\n80,3,512,2500000,1,1,Bot\n"
    expected = read_rows(" Destination Port, Total Fwd Packets,Init_Win_bytes_forward" + common_suffix)
    assert expected == read_rows("Dst Port,Tot Fwd Pkts,Init Fwd Win Byts" + common_suffix)
    assert expected == read_rows("Dst Port,Total Fwd Packet,FWD Init Win Bytes" + common_suffix)
    assert expected[0]["duration"] == 2.5


def test_netflow_columns_are_renamed_and_scaled():
    (row,) = read_rows(
        "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS,"
        "FLOW_DURATION_MILLISECONDS,Label,Attack\n10.0.0.1,40000,10.0.0.2,80,6,400,5,900,4,1500,1,DoS\n"
    )
    assert row | {"state": "SF"} == EXPECTED_FLOW | {"label": "DoS"}


def test_parquet_yields_the_same_records_as_csv_with_payloads():
    file = io.BytesIO()
    table = read_records(CUSTOM_CSV).append_column("src_payload", pa.array([b"\xff"] * 3))
    parquet.write_table(table.append_column("tags", pa.array([[1]] * 3)), file)
    assert read_rows(file.getvalue()) == table.to_pylist()
    with pytest.raises(InputError, match="file0: cannot be read as Parquet"):
        read_records(file.getvalue()[:-9])


def test_identifier_columns_without_layout_are_excluded_by_name_or_content():
    body = "".join(
        f"{index},{index + 7},10.0.0.{index % 9},2024-01-02 03:04:05,k{index}x,"
        f"{1700000000 + index % 5},{index * 77},{index % 3},0\n"
        for index in range(120)
    )
    statistics = ReadStatistics()
    table = read_records(
        "Event ID,n,peer,seen,token,log time,tcp seq,size,label\n" + body, statistics=statistics
    )
    assert get_feature_names(table.schema) == ["size"]
    assert statistics.excluded_columns == {"event_id", "n", "peer", "seen", "token", "log_time", "tcp_seq"}


def test_inferred_column_type_persists_across_files():
    assert read_column("zone", "size,zone\n1,dmz\n", "size,zone\n1,7\n") == ["dmz", "7"]
    assert read_column("zone", "size,zone\n1,7\n", categories=["Zone"]) == ["7"]
    with pytest.raises(InputError, match="list zone under categories"):
        read_records("size,zone\n1,7\n", "size,zone\n1,dmz\n")


def test_custom_layout_renames_scales_and_excludes_columns():
    layout = TableLayout(
        name="firewall",
        header=["When", "Client", "Millis", "Rule", "Ticket", "Verdict"],
        rename={"When": "start", "Client": "src_ip", "Millis": "duration"},
        scale={"Millis": 0.001},
        categories=["Rule"],
        withhold=["Ticket"],
        labels=["Verdict"],
        day_first=True,
        time_zone="Europe/Prague",
    )
    (row,) = read_rows("01/07/2024 12:00|10.0.0.1|500|17|9|worm\n", layouts=[layout])
    assert row.pop("start").isoformat() == "2024-07-01T10:00:00+00:00"
    del row["end"]
    assert row == {"src_ip": "10.0.0.1", "duration": 0.5, "rule": "17", "label": "worm"}


@pytest.mark.parametrize(
    "log",
    [
        format_zeek_tsv(ZEEK_CONN_RECORD),
        format_json_lines(ZEEK_CONN_RECORD),
        format_json_lines(EVE_FLOW_EVENT),
        ARGUS_CSV,
        "proto,bytes,label\ntcp,1,benign\n",
    ],
)
def test_misspelled_protocol_is_counted_in_a_warning(log):
    statistics, misspelled_log = (
        ReadStatistics(),
        log.replace("TCP", "tpc").replace("tcp,", "tpc,").replace("\ttcp", "\ttpc"),
    )
    assert read_column("protocol", misspelled_log.replace(': "tcp"', ': "tpc"'), statistics=statistics) == [
        None
    ]
    assert statistics.warnings == ["file0: 1 records have no protocol number. Unknown: 'tpc'"]


@pytest.mark.parametrize(
    ("name", "expected_number"), [("arp", None), ("a/n", 107), ("OSPF", 89), ("udplite", 136)]
)
def test_recognized_protocol_names_add_no_warning(name, expected_number):
    statistics = ReadStatistics()
    assert read_column("protocol", ARGUS_CSV.replace("tcp", name), statistics=statistics) == [expected_number]
    assert not statistics.warnings


@pytest.mark.parametrize(
    ("meter", "log"),
    [
        ("zeek", format_zeek_tsv(ZEEK_CONN_RECORD)),
        ("zeek", format_json_lines(ZEEK_CONN_RECORD)),
        ("suricata", format_json_lines(EVE_FLOW_EVENT)),
        ("argus", ARGUS_CSV.replace(",SrcPkts", "").replace(",470,5", ",470")),
    ],
)
def test_meter_features_exist_in_both_log_and_capture(meter, log):
    for file in (log, build_pcap([build_udp_packet()])):
        assert get_meter_features(meter) <= set(
            get_feature_names(read_records(file, host_windows=True).schema)
        )
