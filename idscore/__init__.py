"""Train a network intrusion detector on your own traffic, and run it.

detector = idscore.train({"benign": "quiet-week/", "scan": "scan.pcap"})
detector.score("today.pcap")
"""

from typing import TYPE_CHECKING

from idscore.errors import IdscoreError, InputError, InputWarning, NotFoundError, UnavailableError

__all__ = [
    "Detector",
    "IdscoreError",
    "InputError",
    "InputWarning",
    "NotFoundError",
    "UnavailableError",
    "flows",
    "load",
    "train",
]

if TYPE_CHECKING:
    from idscore.sdk.detector import Detector, flows, load, train
else:
    # Exports are lazy: every command imports this package, and `--help` must not import pyarrow.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from idscore.sdk import detector

        return getattr(detector, name)

    def __dir__() -> list[str]:
        return __all__
