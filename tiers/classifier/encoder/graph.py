"""Builds an ONNX graph with int8 matrices from weights, at start-up."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from tiers.classifier.encoder.base_model import HEADS, Weights

# Seven bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits, which can overflow.
_LARGEST_WEIGHT = 63
_CONTRIB = "com.microsoft"


class Graph:
    def __init__(self, weights: Weights, norm_epsilon: float) -> None:
        self._weights = weights
        self._epsilon = norm_epsilon
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB, 1)]
        empty = helper.make_graph([], "tier2", [], [])
        self._model = helper.make_model(empty, opset_imports=opsets, ir_version=9)
        self._graph = self._model.graph  # Filled in place, since the helpers copy every matrix.

    def input(self, name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str) -> None:
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def embedding(self, numbers: str, table: str) -> str:
        rows = self.input(numbers, "tokens", kind=TensorProto.INT64)
        return self.add("Gather", self._weights[f"{table}.weight"], rows)

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        output = f"n{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def parameters(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def linear(self, states: str, matrix: NDArray[np.float32], bias: NDArray[np.float32]) -> str:
        scales = np.maximum(np.abs(matrix).max(1), 1e-8) / np.float32(_LARGEST_WEIGHT)
        rounded = np.rint(matrix.T / scales).astype(np.int8)
        return self.add("DynamicQuantizeMatMul", states, rounded, scales, "", bias, domain=_CONTRIB)

    def norm(self, states: str, name: str) -> str:
        return self.add("LayerNormalization", states, *self.parameters(name), epsilon=self._epsilon)

    def layer(self, states: str, name: str) -> str:
        matrix, bias = self.parameters(f"{name}.qkv")
        parts = zip(np.split(matrix, 3), np.split(bias, 3), strict=True)
        qkv = [self.linear(states, *part) for part in parts]
        seen = self.add("MultiHeadAttention", *qkv, num_heads=HEADS, domain=_CONTRIB)
        mixed = self.linear(seen, *self.parameters(f"{name}.mix"))
        states = self.norm(self.add("Add", states, mixed), f"{name}.mix_norm")
        wide = self.add("Gelu", self.linear(states, *self.parameters(f"{name}.up")))
        narrow = self.linear(wide, *self.parameters(f"{name}.down"))
        return self.norm(self.add("Add", states, narrow), f"{name}.down_norm")

    def head(self, states: str, name: str) -> str:
        """Unquantised: it is small, and its output is compared with thresholds."""
        matrix, bias = self.parameters(name)
        return self.add("Add", self.add("MatMul", states, matrix.T), bias)

    def session(self, threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(
            self._model.SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            # The fused kernel is ten times slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"],
        )
