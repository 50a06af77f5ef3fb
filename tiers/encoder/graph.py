"""The network as two ONNX graphs with int8 matrices, built from the weights at start-up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from tiers.encoder.base_model import HEADS, NORM_EPSILON, WIDTH
from tiers.encoder.focus import focus
from tiers.encoder.inputs import Tokens
from tiers.encoder.weights import NUM_LAYERS, SCREEN_LAYERS, Weights

# Seven bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits, which can overflow.
_LARGEST_WEIGHT = 63
_CONTRIB = "com.microsoft"


class OnnxRuntime:
    """Reads one window at a time. In a batch, windows would share their quantisation range, and
    one tenant's text could move the scores of another's."""

    def __init__(self, weights: Weights, vectors: NDArray[np.float32], threads: int) -> None:
        self._vectors = vectors
        self._positions, self._shapes, self._gaps = (
            weights[f"{table}.weight"] for table in ("positions", "shapes", "gaps")
        )
        self._screen = _session(weights, range(SCREEN_LAYERS), "screen_head", threads)
        self._finish = _session(weights, range(SCREEN_LAYERS, NUM_LAYERS), "head", threads)

    def run(
        self, texts: Sequence[Tokens], clear_below: Sequence[float]
    ) -> list[NDArray[np.float32] | None]:
        return list(map(self._run, texts, clear_below))

    def _run(self, tokens: Tokens, clear_below: float) -> NDArray[np.float32] | None:
        states = self._vectors[tokens.ids] + self._positions[: len(tokens)]
        states += self._shapes[tokens.shapes] + self._gaps[tokens.gaps]
        first, states = self._screen.run(None, {"input": states[None]})
        if not (is_kept := focus(~(first[0, :, 0] > 1 - clear_below))).any():
            return None
        last = np.zeros(first.shape[1:], np.float32)
        last[:, 0] = 1
        last[is_kept] = self._finish.run(None, {"input": states[:, is_kept]})[0][0]
        return last


class _Graph:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def parameters(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def linear(self, states: str, matrix: NDArray[np.float32], bias: NDArray[np.float32]) -> str:
        scales = np.maximum(np.abs(matrix).max(1), 1e-8) / np.float32(_LARGEST_WEIGHT)
        rounded = np.rint(matrix.T / scales).astype(np.int8)
        return self.add("DynamicQuantizeMatMul", states, rounded, scales, "", bias, domain=_CONTRIB)

    def norm(self, states: str, name: str) -> str:
        return self.add("LayerNormalization", states, *self.parameters(name), epsilon=NORM_EPSILON)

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


def _session(weights: Weights, layers: range, head: str, threads: int) -> Any:
    graph = _Graph(weights)
    states = graph.norm("input", "norm") if layers.start == 0 else "input"
    for number in layers:
        states = graph.layer(states, f"layers.{number}")
    matrix, bias = graph.parameters(head)
    logits = graph.add("Add", graph.add("MatMul", states, matrix.T), bias)
    probabilities = graph.add("Softmax", logits)

    def port(name: str, width: int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, "tokens", width))

    inputs, outputs = [port("input", WIDTH)], [port(probabilities, len(bias)), port(states, WIDTH)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, head, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB, 1)],
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        # The fused kernel is ten times slower than the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )
