"""Scores a trained deep network from ONNX, without torch."""

import os
import threading
from typing import Any

import numpy as np

from idscore.features.encoder import EncodedRows
from idscore.models.base import MultiHeadClassifier
from idscore.models.deep.architectures import Architecture

ARCHITECTURE_KEY = "idscore.architecture"
"""The key of the architecture in the ONNX file's metadata."""
_BLOCK_COST = 2e7
"""The target multiply-adds of one onnxruntime call."""
_MAX_CHUNK_ROWS = 512
"""Input tensors are built for several blocks at once, to amortize the per-call overhead."""
_session_lock = threading.Lock()
_DISABLE_TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"


def _create_session(data: bytes) -> Any:
    """Create an inference session. onnxruntime sends telemetry unless the variable is set when it starts."""
    with _session_lock:
        previous_value = os.environ.get(_DISABLE_TELEMETRY_VARIABLE)
        os.environ[_DISABLE_TELEMETRY_VARIABLE] = "1"
        try:
            import onnxruntime

            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # Callers already score batches on separate threads.
            return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        finally:
            if previous_value is None:
                del os.environ[_DISABLE_TELEMETRY_VARIABLE]
            else:
                os.environ[_DISABLE_TELEMETRY_VARIABLE] = previous_value


class OnnxClassifier(MultiHeadClassifier):
    """A deep network, loaded from the result of `to_onnx`."""

    def __init__(self, data: bytes) -> None:
        self._data, self._session = data, _create_session(data)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.architecture = Architecture.from_json(metadata[ARCHITECTURE_KEY])
        self._block_rows = int(np.clip(_BLOCK_COST // self.architecture.cost, 4, 256))

    def predict_outputs(self, rows: EncodedRows) -> np.ndarray:
        outputs = np.empty((len(rows), self.architecture.output_count), np.float32)
        chunk_rows = _MAX_CHUNK_ROWS // self._block_rows * self._block_rows
        for chunk_start in range(0, len(rows), chunk_rows):
            chunk_stop = min(chunk_start + chunk_rows, len(rows))
            arrays = self.architecture.build_input_arrays(rows.take(np.arange(chunk_start, chunk_stop)))
            chunk = outputs[chunk_start:chunk_stop]
            for start in range(0, len(chunk), self._block_rows):
                block = {name: self._take_padded_block(array[start:]) for name, array in arrays.items()}
                block_outputs = self._session.run(None, block)[0]
                chunk[start : start + self._block_rows] = block_outputs[: len(chunk) - start]
        return outputs

    def _take_padded_block(self, rows: np.ndarray) -> np.ndarray:
        """Return the first block of `rows`, zero-padded, because rounding depends on the batch size."""
        if len(rows) >= self._block_rows:
            return rows[: self._block_rows]
        return np.concatenate([rows, np.zeros((self._block_rows - len(rows), *rows.shape[1:]), rows.dtype)])

    def dump(self) -> bytes:
        return self._data
