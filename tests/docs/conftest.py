import shutil

import pytest

from tests.tables import write_manifest, write_traffic

FAST_TREE_SPEC = {"maxDepth": 0, "modelTemplate": {"candidates": ["boosted"]}}


@pytest.fixture
def working_directory(synthetic_directory, tmp_path, monkeypatch):
    """The current directory, with small synthetic files under the names that the manual uses."""

    def write_file(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    live = (synthetic_directory / "live.pcap").read_bytes()
    for name in ("today.pcap", "captures/live.pcap", "sensors/live.pcap"):
        write_file(name, live)
    write_file("monday/live.pcap", live[:1_500_000])
    write_file("quiet-week/monday.pcap", (synthetic_directory / "train/benign.pcap").read_bytes()[:500_000])
    write_file("exercise/scan.pcap", (synthetic_directory / "train/port-scan.pcap").read_bytes())

    def format_log(*messages):
        return "".join(f"Jan  6 09:00:00 gate sshd[7]: {message}\n" for message in messages).encode()

    users = ["".join(chr(ord("a") + int(digit)) for digit in f"{index:03}") for index in range(200)]
    write_file(
        "quiet/auth.log", format_log(*(f"Accepted publickey for {user} from 192.0.2.7" for user in users))
    )
    write_file(
        "today/auth.log",
        format_log("error: maximum authentication attempts exceeded for invalid user [preauth]"),
    )

    line = "31/01/2025 10:{0:02}:00,192.0.2.{0},192.0.2.99,{0}0,allow,T-{0},benign\n"
    write_file("firewall.csv", "".join(map(line.format, range(60))).encode())

    write_traffic(tmp_path / "flows.csv", rows=1000)
    for name, rate in {"office.yaml": 0.01, "office-retrained.yaml": 0.02}.items():
        write_manifest(
            tmp_path / name, [{"url": "flows.csv"}], tree=FAST_TREE_SPEC, detector={"falsePositiveRate": rate}
        )
    shutil.copy(tmp_path / "office.yaml", tmp_path / "pipeline.yaml")
    monkeypatch.chdir(tmp_path)
    return tmp_path
