"""Writes synthetic log directories in the formats of Zeek and Suricata."""

import gzip
import json

ROTATION_STAMP = "22:00:00-23:00:00"
CONN_SUMMARY = """
>== Total === 2023-11-14-22-13-20 - 2023-11-14-22-13-22
   - Connections 3.0 - Payload 144.0 -
     Ports        | Sources                   | Destinations              | States        |
     80    100.0% | 192.0.2.7#1        100.0% | 198.51.100.9#2     100.0% | SF     100.0% |
"""
FAST_LOG = (
    "11/14/2023-22:13:20.000000  [**] [1:1:1] Example rule [**] [Classification: Misc activity] "
    "[Priority: 3] {TCP} 192.0.2.7:40000 -> 198.51.100.9:80\n"
)
SURICATA_STATS = "-" * 40 + "\nDate: 11/14/2023 -- 22:13:28\nCounter | TM Name | Value\npkts | Total | 7\n"


def build_conn_records(record_count, first_index=0):
    return [
        {
            "ts": 1700000000.0 + index,
            "uid": f"C{index}",
            "id.orig_h": "192.0.2.7",
            "id.orig_p": 40000 + index,
            "id.resp_h": "198.51.100.9",
            "id.resp_p": 80,
            "proto": "tcp",
            "duration": 0.5,
            "conn_state": "SF",
            "orig_pkts": 5,
            "orig_ip_bytes": 248,
            "resp_pkts": 2,
            "resp_ip_bytes": 80,
        }
        for index in range(first_index, first_index + record_count)
    ]


def build_other_zeek_logs():
    """Return one record for each log type that contains no flows, by `#path`."""
    (conn,) = build_conn_records(1)
    endpoints = {key: value for key, value in conn.items() if key.startswith(("ts", "uid", "id.", "proto"))}
    return {
        "dns": endpoints | {"query": "shop.example"},
        "x509": {"ts": 1700000000.0, "fingerprint": "ab12", "certificate.version": 3},
        "known_hosts": {"ts": 1700000000.0, "host": "192.0.2.7"},
        "software": {"ts": 1700000000.0, "host": "192.0.2.7", "version.major": 8},
        "stats": {"ts": 1700000000.0, "peer": "zeek", "mem": 90},
        "loaded_scripts": {"name": "base/init-bare.zeek"},
        "conn_long": conn,
        "acme_plugin": {"widget": "a", "size": 7},
    }


def format_tsv(log_type, records):
    lines = ["#separator \\x09", f"#path\t{log_type}", "#fields\t" + "\t".join(records[0])]
    lines += ["\t".join(map(str, record.values())) for record in records]
    return "\n".join([*lines, "#close\t2023-11-14-23-00-00\n"])


def format_json(log_type, records):
    """Format `records` as Zeek's default JSON, which does not include `log_type`."""
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def format_tagged_json(log_type, records):
    """Format `records` as JSON with `log_type` in the key `_path`."""
    return format_json(log_type, [{"_path": log_type} | record for record in records])


def write_files(directory, contents):
    for name, content in contents.items():
        path, data = directory / name, content.encode() if isinstance(content, str) else content
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def write_zeek_directory(directory, conn_records, format_log=format_tsv, is_archived=True):
    """Write a conn log and the non-flow logs. Return the number of data lines in the non-flow logs."""
    other_logs = {name: format_log(name, [record]) for name, record in build_other_zeek_logs().items()}
    line_count = len(other_logs)
    plain_text = {"conn-summary": CONN_SUMMARY, "stderr": "listening on eth0\n", "stdout": ""}
    logs = other_logs | plain_text | {"conn": format_log("conn", conn_records)}
    suffix = f".{ROTATION_STAMP}.log.gz" if is_archived else ".log"
    write_files(directory, {name + suffix: content for name, content in logs.items()})
    return line_count + sum(content.count("\n") for content in plain_text.values())
