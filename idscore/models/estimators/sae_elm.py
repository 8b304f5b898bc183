"""SAE-ELM: a sparse autoencoder followed by an extreme learning machine."""

from idscore.models.base import TrainingTask
from idscore.models.inference.sae_elm_classifier import SaeElmClassifier

load_model = SaeElmClassifier.load


def fit_model(task: TrainingTask) -> SaeElmClassifier:
    """Train the autoencoder and solve the output head with torch."""
    from idscore.models.training.sae_elm_training import train_sae_elm

    return train_sae_elm(task)
