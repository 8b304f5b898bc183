"""A deep, fully connected network over the feature vector."""

from idscore.models.base import TrainingTask
from idscore.models.deep.architectures import build_fc_architecture
from idscore.models.deep.inputs import InputLayout
from idscore.models.deep.onnx_runtime import OnnxClassifier

NEEDS_ONNXRUNTIME = True
load_model = OnnxClassifier


def fit_model(task: TrainingTask) -> OnnxClassifier:
    """Train the network that `task.spec.fc` configures."""
    from idscore.models.deep.training import train_deep_model

    layout = InputLayout.from_encoder(task.encoder, task.train.rows)
    return train_deep_model(task, build_fc_architecture(layout, task.class_count, task.spec.fc), "fc")
