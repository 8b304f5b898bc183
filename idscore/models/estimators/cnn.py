"""A convolutional network over the payload's bytes or, for a table, over its feature vector."""

from idscore.models.base import TrainingTask
from idscore.models.deep.architectures import build_cnn_architecture
from idscore.models.deep.inputs import InputLayout
from idscore.models.deep.onnx_runtime import OnnxClassifier

READS_BYTES = True
NEEDS_ONNXRUNTIME = True
load_model = OnnxClassifier


def fit_model(task: TrainingTask) -> OnnxClassifier:
    """Train the CNN. With `cnn.searchTrials`, the root's first fit searches an architecture for all fits."""
    from idscore.models.deep.hyperparameter_search import search_and_train_cnn
    from idscore.models.deep.training import train_deep_model

    layout, settings = InputLayout.from_encoder(task.encoder, task.train.rows), task.spec.cnn
    if not settings.search_trials:
        return train_deep_model(task, build_cnn_architecture(layout, task.class_count, settings), "cnn")
    if isinstance(earlier_model := task.trial_model or task.root_model, OnnxClassifier):
        return train_deep_model(task, earlier_model.architecture, "cnn")
    return search_and_train_cnn(task, layout, settings.search_trials)
