"""Exports a trained network to ONNX, and reads its weights back.

The graph is built here because torch's exporters use process-wide state, and candidates train concurrently.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from idscore.models.deep.architectures import LEAKY_RELU_SLOPE, POOLING_EPSILON, Architecture, Pooling
from idscore.models.deep.onnx_runtime import ARCHITECTURE_KEY

_OPSET, _IR_VERSION = 17, 8
_POOLING_ATTRIBUTES = {"kernel_shape": [2, 2], "strides": [2, 2]}


class _GraphBuilder:
    """Collects ONNX nodes. Each method returns the name of the new node's output."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, value: Any) -> str:
        return self.add_node("Constant", value=numpy_helper.from_array(np.asarray(value)))


def _add_pooling(graph: _GraphBuilder, feature_maps: str, pooling: Pooling) -> str:
    def add_average_pool(values: str) -> str:
        return graph.add_node("AveragePool", values, **_POOLING_ATTRIBUTES)

    if pooling == "max":
        return graph.add_node("MaxPool", feature_maps, **_POOLING_ATTRIBUTES)
    if pooling == "weighted":
        rectified = graph.add_node("Relu", feature_maps)
        mean = add_average_pool(rectified)
        denominator = graph.add_node("Add", mean, graph.add_constant(np.float32(POOLING_EPSILON)))
        mean_square = add_average_pool(graph.add_node("Mul", rectified, rectified))
        return graph.add_node("Div", mean_square, denominator)
    factor = np.float32(4 if pooling == "sum" else 1)
    return graph.add_node("Mul", add_average_pool(feature_maps), graph.add_constant(factor))


def _add_convolutions(graph: _GraphBuilder, architecture: Architecture) -> str:
    feature_maps, pads = "matrix", np.repeat(architecture.padding, 2).tolist()
    for layer in range(len(architecture.filter_counts)):
        weights, bias = f"convolutions.{layer}.weight", f"convolutions.{layer}.bias"
        feature_maps = graph.add_node("Conv", feature_maps, weights, bias, pads=pads)
        feature_maps = graph.add_node("LeakyRelu", feature_maps, alpha=LEAKY_RELU_SLOPE)
        if architecture.side_lengths[layer + 1] < architecture.side_lengths[layer]:
            feature_maps = _add_pooling(graph, feature_maps, architecture.pooling)
    return graph.add_node("Flatten", feature_maps)


def _add_lstms(graph: _GraphBuilder, architecture: Architecture) -> str:
    sequence = graph.add_node("Transpose", "sequence", perm=[1, 0, 2])
    for layer, width in enumerate(architecture.lstm_widths):
        # torch orders the gates input, forget, cell, output; ONNX orders them input, output, forget, cell.
        gate_order = graph.add_constant(np.arange(4 * width).reshape(4, width)[[0, 3, 1, 2]].reshape(1, -1))
        input_weights, recurrent_weights, *biases = (
            graph.add_node("Gather", f"lstms.{layer}.{name}_l0", gate_order)
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        bias = graph.add_node("Concat", *biases, axis=1)
        sequence = graph.add_node("LSTM", sequence, input_weights, recurrent_weights, bias, hidden_size=width)
        sequence = graph.add_node("Squeeze", sequence, graph.add_constant([1]))
    return graph.add_node("ReduceMax", sequence, axes=[0], keepdims=0)


def to_onnx(architecture: Architecture, weights: dict[str, np.ndarray]) -> bytes:
    """Return the serialized ONNX model. `weights` is the result of `TorchModel.export_weights`."""
    graph, layout, input_names = _GraphBuilder(), architecture.layout, architecture.input_names
    builders = {"matrix": _add_convolutions, "sequence": _add_lstms}
    branches = [builders[name](graph, architecture) if name in builders else name for name in input_names]
    hidden = graph.add_node("Concat", *branches, axis=1)
    for layer in range(len(architecture.dense_shapes)):
        hidden = graph.add_node("LeakyRelu", hidden, alpha=LEAKY_RELU_SLOPE) if layer else hidden
        hidden = graph.add_node("Gemm", hidden, f"dense.{layer}.weight", f"dense.{layer}.bias", transB=1)
    shapes = {
        "vector": [layout.vector_width],
        "matrix": [1, layout.side_length, layout.side_length],
        "sequence": list(layout.sequence_shape),
        hidden: [architecture.output_count],
    }
    *inputs, output = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", *shapes[name]])
        for name in [*input_names, hidden]
    )
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "idscore", inputs, [output], initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(model, {ARCHITECTURE_KEY: architecture.to_json()})
    return model.SerializeToString()


def read_onnx_weights(data: bytes) -> dict[str, np.ndarray]:
    """Return the weights of a serialized ONNX model, by name."""
    initializers = onnx.load_from_string(data).graph.initializer
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in initializers}
