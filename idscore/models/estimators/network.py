"""A small neural network over embeddings of the features and n-grams."""

from idscore.models.base import TrainingTask
from idscore.models.inference.embedding_network import EmbeddingNetwork

CAN_DECIDE_FAMILY = True
load_model = EmbeddingNetwork.load


def fit_model(task: TrainingTask) -> EmbeddingNetwork:
    """Train the network with torch."""
    from idscore.models.training.network_training import train_network

    return train_network(task)
