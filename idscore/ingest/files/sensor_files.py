"""Classifies the files of a Zeek or Suricata log directory by their paths.

The path is used only if the content declares no log type: see `tables.sensor_logs`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

SENSOR_FILE_REASON = "files that Zeek or Suricata extracted or keep for their own use"
CONN_LOG_TYPE = "conn"

_TIME_PATTERN = r"\d\d[:_.-]\d\d[:_.-]\d\d"
# TYPE.log, with ZeekControl's, Corelight's, Zeek's or logrotate's rotation stamp, or Suricata's thread id.
_LOG_NAME = re.compile(
    rf"(?:json_streaming_)?(?P<type>.+?)"
    rf"(?:(?P<archived>(?:_\d{{8}}_|\.){_TIME_PATTERN}-{_TIME_PATTERN}"
    rf"(?:[-+]\d{{4}})?(?:-[\w-]+)?)|\.[\d:_.-]+)?"
    r"\.(?P<extension>log|json)(?:\.labell?ed)?(?:[.-][\d-]+)?(?:\.(?:gz|zst|xz))?"
)
_NON_FLOW_TYPES = re.compile(
    # Zeek's plain-text logs, its interim copies of connections, and its JSON logs that have no `uid`.
    r"conn-summary|stderr|stdout|prof|debug|conn_long|conn_red|open_conn|loaded_scripts|packet_filter"
    r"|capture_loss|reporter|stats|telemetry(_histogram)?|cluster|broker|config|print|x509|ocsp|pe|known_\w+"
    r"|software|weird|notice(_alarm)?|intel|signatures|traceroute|tunnel|analyzer"
    # Suricata's line-based outputs.
    r"|fast|suricata(-start)?|http|tls|dns|drop|alert-debug|(tcp|http)-data|packet_stats|\w+_perf"
)
_AUXILIARY_PATH = re.compile(
    r"/(extract_files/[^/]+|stats/(meta\.dat|www/[^/]+)"
    r"|filestore/([0-9a-f]{2}|tmp)/[^/]+|files/file\.\d+(\.meta)?|certs/[^/]+\.(pem|meta)"
    r"|core/core[^/]*|unified2\.alert[^/]*|log\.pcap[^/]*|(rules?|flowbits)_\w+\.(txt|json))$"
)


@dataclass(frozen=True)
class LogName:
    """The parts of a log file's name. `log_type` is empty for a file that is not named as a log."""

    log_type: str = ""
    extension: str = ""
    is_archived: bool = False
    """True if the name has ZeekControl's rotation stamp, so `log_type` is the log's `#path`."""

    @property
    def is_flow_log(self) -> bool:
        return self.log_type == CONN_LOG_TYPE or (
            self.extension == "json" and self.log_type.startswith("eve")
        )

    @property
    def has_non_flow_type(self) -> bool:
        is_typed = self.is_archived or is_standard_non_flow_type(self.log_type)
        return is_typed and self.log_type != CONN_LOG_TYPE


def is_standard_non_flow_type(log_type: str) -> bool:
    return bool(_NON_FLOW_TYPES.fullmatch(log_type))


def parse_log_name(url: str) -> LogName:
    """Parse the file name in `url`. Return an empty LogName if it is not the name of a log."""
    if match := _LOG_NAME.fullmatch(url.rpartition("/")[2].lower()):
        return LogName(match["type"], match["extension"], bool(match["archived"]))
    return LogName()


def is_auxiliary_file(url: str) -> bool:
    """Return True for the paths of extracted files, packet logs and statistics in a sensor's directory."""
    return bool(_AUXILIARY_PATH.search(url))


def find_sensor_files(urls: Iterable[str]) -> set[str]:
    """Return the logs in the directory of a conn log or EVE file, and that sensor's auxiliary files.

    A single file is never in the result, so an error in it is always reported.
    """
    names = {url: parse_log_name(url) for url in urls}
    if len(names) < 2:
        return set()
    directories = {url.rpartition("/")[0] for url, name in names.items() if name.is_flow_log}
    # ZeekControl's stats/ is a sibling of the dated directories.
    parents = {directory.rpartition("/")[0] for directory in directories}

    def is_sensor_file(url: str, name: LogName) -> bool:
        if match := _AUXILIARY_PATH.search(url):
            root = url[: match.start()]
            return root in directories or (root in parents and match[1].startswith("stats/"))
        return bool(name.log_type) and url.rpartition("/")[0] in directories

    return {url for url, name in names.items() if is_sensor_file(url, name)}
