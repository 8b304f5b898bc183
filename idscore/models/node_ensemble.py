"""A node's model: the weighted mean of its selected candidates."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from idscore.artifacts.repository import to_json
from idscore.features.encoder import EncodedRows
from idscore.models.base import Classifier, can_decide_family, import_estimator, is_payload_required

BENIGN_ONLY_LOGIT = -20.0
"""The log-odds from a node that was trained on benign rows only, and so has no members."""
DECISIVE_FAMILY_MARGIN = 8.0
"""The margin over every other family, in nats, at which a CAN_DECIDE_FAMILY member's prediction is final."""


@dataclass(frozen=True)
class EnsembleMember:
    """A model, and its weights in the attack logit and in the family logits."""

    model: Classifier
    weight: float
    family_weight: float


def mask_features(rows: EncodedRows, feature_indices: list[int]) -> EncodedRows:
    """Return `rows` with the features at `feature_indices` set to zero."""
    if feature_indices:
        rows = replace(rows, values=rows.values.copy(), positions=rows.positions.copy())
        rows.values[feature_indices], rows.positions[:, feature_indices] = 0, 0
    return rows


@dataclass(frozen=True)
class NodeEnsemble:
    """The weighted ensemble of one node."""

    members: dict[str, EnsembleMember]
    """By estimator name."""
    masked_features: list[int]
    """The indices of the features that feature selection excluded."""

    @cached_property
    def _family_members(self) -> list[tuple[bool, EnsembleMember]]:
        """(CAN_DECIDE_FAMILY, member) pairs. Flagged members are first, because the others cost far more."""
        pairs = [(can_decide_family(name), member) for name, member in self.members.items()]
        return sorted(pairs, key=lambda pair: not pair[0])

    def predict_logits(self, rows: EncodedRows) -> np.ndarray:
        """Return the (rows,) log-odds of an attack."""
        logits = np.full(len(rows), 0.0 if self.members else BENIGN_ONLY_LOGIT)
        rows = mask_features(rows, self.masked_features)
        for member in self.members.values():
            if member.weight:
                logits += member.weight * member.model.predict_logits(rows)
        return logits

    def predict_family(self, rows: EncodedRows) -> np.ndarray:
        """Return each row's most likely class index, given that the row is an attack."""
        rows, undecided = mask_features(rows, self.masked_features), np.arange(len(rows))
        votes, classes = None, np.ones(len(rows), np.int64)
        for can_decide, member in self._family_members:
            if not member.family_weight or not len(undecided):
                continue
            if (logits := member.model.predict_family_logits(rows)) is None:
                continue
            votes = member.family_weight * logits + (0 if votes is None else votes)
            families = votes.argmax(axis=1)
            classes[undecided] = 1 + families
            if can_decide:
                cutoffs = logits[np.arange(len(logits)), families] - DECISIVE_FAMILY_MARGIN
                rows_within_margin = np.flatnonzero(logits > cutoffs[:, None]) // logits.shape[1]
                ambiguous = np.flatnonzero(np.bincount(rows_within_margin) > 1)
                rows, votes, undecided = rows.take(ambiguous), votes[ambiguous], undecided[ambiguous]
        return classes

    def dump(self, directory: str) -> dict[str, bytes]:
        """Return the serialized ensemble, by file path under `directory`."""
        weights = {name: [member.weight, member.family_weight] for name, member in self.members.items()}
        files = {f"{directory}/{name}.model": member.model.dump() for name, member in self.members.items()}
        settings = {"weights": weights, "hidden": self.masked_features}
        return files | {f"{directory}/node.json": to_json(settings)}

    @classmethod
    def load(cls, read_file: Callable[[str], bytes], directory: str) -> NodeEnsemble:
        """Rebuild an ensemble from the files of `dump`. `read_file` returns a file's content by path."""
        settings, members = json.loads(read_file(f"{directory}/node.json")), {}
        for name, weights in settings["weights"].items():
            model = import_estimator(name).load_model(read_file(f"{directory}/{name}.model"))
            members[name] = EnsembleMember(model, *weights)
        return cls(members, settings["hidden"])


def has_payload_model(ensembles: Iterable[NodeEnsemble]) -> bool:
    """Return True if any member of `ensembles` reads payload bytes."""
    return is_payload_required(name for ensemble in ensembles for name in ensemble.members)
