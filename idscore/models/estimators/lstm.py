"""An LSTM over the first packets and the payload's bytes or, for a table, over its feature vector."""

from idscore.models.base import TrainingTask
from idscore.models.deep import architectures
from idscore.models.deep.inputs import InputLayout
from idscore.models.deep.onnx_runtime import OnnxClassifier

READS_BYTES = True
NEEDS_ONNXRUNTIME = True
load_model = OnnxClassifier


def fit_model(task: TrainingTask) -> OnnxClassifier:
    from idscore.models.deep.training import train_deep_model

    inputs = InputLayout.from_encoder(task.encoder, task.train.rows)
    return train_deep_model(
        task, architectures.build_lstm_architecture(inputs, task.class_count, task.spec.lstm), "lstm"
    )
