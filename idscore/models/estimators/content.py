"""The `network` estimator, trained on the n-grams only.

A network that also has size and timing features relies on them, and underfits the payload.
"""

from dataclasses import replace

import numpy as np

from idscore.models.base import TrainingTask
from idscore.models.estimators import network
from idscore.models.inference.embedding_network import EmbeddingNetwork

load_model = EmbeddingNetwork.load


def fit_model(task: TrainingTask) -> EmbeddingNetwork:
    """Train the network with all features masked, unless the vocabulary is empty."""
    rows = task.train.rows
    if not len(task.encoder.vocabulary):
        return network.fit_model(task)
    masked_train = replace(task.train, rows=replace(rows, positions=np.zeros_like(rows.positions)))
    model = network.fit_model(replace(task, train=masked_train))
    return replace(model, feature_table=np.zeros_like(model.feature_table))
