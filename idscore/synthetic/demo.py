"""Small labelled captures of synthetic traffic, for the demo and the tests.

They test that the components work together. Accuracy on them does not predict accuracy on real traffic.
"""

from pathlib import Path

from idscore.synthetic.attacks import ATTACK_GENERATORS
from idscore.synthetic.benign_traffic import EXTERNAL_CLIENTS, WORKSTATIONS, add_benign_traffic
from idscore.synthetic.pcap_builder import CaptureBuilder

LIVE_ATTACKERS = {
    "beacon": WORKSTATIONS[-1],
    "brute-force": "203.0.113.201",
    "port-scan": "203.0.113.202",
    "sql-injection": "203.0.113.203",
}
"""The source address of each family's campaign in live.pcap. None attacks in the training captures."""

_TRAINING_START_TIME = 1_736_154_000  # 2025-01-06 09:00 UTC
_HOUR_SECONDS = 3600


def write_demo(output_directory: str | Path, seed: int = 0) -> None:
    """Write train/<label>.pcap (one hour) and live.pcap (15 minutes of the next day)."""
    benign = CaptureBuilder(f"{seed} benign", _TRAINING_START_TIME, _HOUR_SECONDS)
    add_benign_traffic(benign, activities=3100)
    benign.write(Path(output_directory, "train", "benign.pcap"))

    live = CaptureBuilder(f"{seed} live", _TRAINING_START_TIME + 24 * _HOUR_SECONDS, _HOUR_SECONDS / 4)
    add_benign_traffic(live, activities=775)
    for family, add_campaign in ATTACK_GENERATORS.items():
        attack = CaptureBuilder(f"{seed} {family}", _TRAINING_START_TIME, _HOUR_SECONDS)
        for source in attack.random.sample(WORKSTATIONS[:-1] if family == "beacon" else EXTERNAL_CLIENTS, 6):
            add_campaign(attack, source, attack.random.randint(30, 80))
        attack.write(Path(output_directory, "train", f"{family}.pcap"))
        add_campaign(live, LIVE_ATTACKERS[family], 40)
    live.write(Path(output_directory, "live.pcap"))
