"""The detectors that run on every stream."""

from idscore.detection.detectors.base import RecordDetector
from idscore.detection.detectors.model import ModelDetector

DETECTOR_CLASSES: list[type[RecordDetector]] = [ModelDetector]
