"""The complete trained detector that `detect`, `score` and `serve` load."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import safetensors.numpy

from idscore.alerts.findings import Evidence
from idscore.api.sources import ReaderSettings
from idscore.artifacts.repository import Artifact, compute_checksum, to_json, to_safetensors
from idscore.clustering.tree import ClusterHierarchy
from idscore.detection.evidence.explainer import Explainer
from idscore.detection.fusion import FUSION_CLASSES
from idscore.detection.novelty.model import NoveltyModel
from idscore.detection.scorer import NoveltyBlend, Scorer
from idscore.errors import InputError
from idscore.features.encoder import EncodedRows, Encoder
from idscore.models.node_ensemble import NodeEnsemble, has_payload_model
from idscore.records.arrow_conversion import build_dictionary_array
from idscore.storage.router import Storage

_EVIDENCE_FILE = "evidence.safetensors"
_BLOCK_ROWS = 16_384
"""Rows that are scored together. More would exceed the CPU cache, and fewer add Python overhead."""


def open_detector_artifact(storage: Storage, url: str) -> Artifact:
    """Open the artifact at `url`. Raise InputError if it is not a detector."""
    artifact = Artifact.open(storage, url)
    if artifact.manifest["kind"] != "detectors":
        raise InputError(f"{url}: artifact kind is {artifact.manifest['kind']!r}, expected a detector")
    return artifact


@dataclass(frozen=True)
class Predictions:
    """The output of a bundle for a batch. Each field has one value for each record."""

    score: np.ndarray
    alert: np.ndarray
    family: pa.DictionaryArray
    cluster: pa.DictionaryArray


@dataclass(frozen=True)
class Bundle:
    """The models, threshold and reader settings of a trained detector."""

    scorer: Scorer
    classes: list[str]
    threshold: float
    reader_settings: ReaderSettings
    cluster_fractions: dict[str, float]
    """Each leaf's fraction of the benign training records, duplicates included."""
    ngram_log_odds: np.ndarray
    """Each n-gram's log-odds of attack. They select evidence, and affect no score."""
    version: str = ""
    """A hash of the content. It is empty until the bundle is stored."""

    @classmethod
    def open(cls, storage: Storage, url: str) -> Bundle:
        return cls.load(open_detector_artifact(storage, url).read)

    @classmethod
    def load(cls, read: Callable[[str], bytes]) -> Bundle:
        """Rebuild a bundle from the files of `dump`. `read` returns a file's content by name."""
        settings = json.loads(read("bundle.json"))
        fusion = FUSION_CLASSES[settings["fusion"]](settings["nodes"])
        models = {node: NodeEnsemble.load(read, f"models/{node}") for node in fusion.parameters_by_node}
        encoder = Encoder.load(read, has_payload_model(models.values()))
        novelty = NoveltyModel.load(read) if settings["novelty"] else None
        scorer = Scorer(
            encoder,
            ClusterHierarchy.load(read),
            models,
            fusion,
            novelty,
            NoveltyBlend.from_dict(settings["blend"]),
        )
        reader_settings = ReaderSettings.model_validate(settings["reading"])
        fractions, version = settings["clusterShares"], settings["version"]
        log_odds = safetensors.numpy.load(read(_EVIDENCE_FILE))["leanings"]
        return cls(
            scorer, settings["classes"], settings["threshold"], reader_settings, fractions, log_odds, version
        )

    def dump(self) -> dict[str, bytes]:
        """Return the content of the bundle's files by name."""
        scorer = self.scorer
        files = scorer.encoder.dump() | scorer.tree.dump() | (scorer.novelty.dump() if scorer.novelty else {})
        files[_EVIDENCE_FILE] = to_safetensors({"leanings": self.ngram_log_odds})
        for node, model in scorer.models.items():
            files |= model.dump(f"models/{node}")
        settings = {
            "classes": self.classes,
            "threshold": self.threshold,
            "fusion": next(
                name
                for name, fusion_class in FUSION_CLASSES.items()
                if isinstance(scorer.fusion, fusion_class)
            ),
            "nodes": scorer.fusion.parameters_by_node,
            "novelty": scorer.novelty is not None,
            "blend": scorer.blend.to_dict(),
            "reading": self.reader_settings.to_json_dict(),
            "clusterShares": self.cluster_fractions,
        }
        version = compute_checksum(
            to_json([settings, {name: compute_checksum(data) for name, data in files.items()}])
        )[:16]
        return files | {"bundle.json": to_json(settings | {"version": version})}

    def _encode_batch(self, batch: pa.RecordBatch) -> EncodedRows:
        try:
            return self.scorer.encoder.encode(batch)
        except InputError as error:
            has_file_name = "source_file" in batch.schema.names and len(batch)
            raise InputError(
                f"{batch['source_file'][0] if has_file_name else 'the input'}: {error}"
            ) from error

    def score(self, batch: pa.RecordBatch) -> Predictions:
        """Score each record. Raise InputError if `batch` lacks a column that the models need."""
        starts = range(0, len(batch) or 1, _BLOCK_ROWS)
        blocks = [
            self.scorer.score(self._encode_batch(batch[start : start + _BLOCK_ROWS])) for start in starts
        ]
        scores, classes, leaves = map(
            np.concatenate, zip(*(vars(block).values() for block in blocks), strict=True)
        )
        family, cluster = (
            build_dictionary_array(classes, self.classes),
            build_dictionary_array(leaves, self.scorer.tree.list_leaves()),
        )
        return Predictions(scores, scores > self.threshold, family, cluster)

    def find_evidence(self, batch: pa.RecordBatch) -> list[list[Evidence]]:
        """Return the reasons for each record's score, the strongest first."""
        return Explainer(self.scorer, self.ngram_log_odds).find_evidence(batch)
