"""The network as three ONNX graphs with int8 matrices, built from the weights at start-up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from tiers.encoder.base_model import HEADS, NORM_EPSILON, WIDTH
from tiers.encoder.inputs import HINTS, MAX_TOKENS, Tokens
from tiers.encoder.stages import Floats
from tiers.encoder.weights import NUM_LAYERS, SCREEN_LAYERS, SKIM_DILATIONS, Weights

# Seven bits: without VNNI, x86 adds pairs of 8-bit products in 16 bits, which can overflow.
_LARGEST_WEIGHT = 63
_CONTRIB = "com.microsoft"


class OnnxRuntime:
    """Reads one window at a time. In a batch, windows would share their quantisation range, and
    one tenant's text could move the scores of another's."""

    def __init__(self, weights: Weights, vectors: NDArray[np.float32], threads: int) -> None:
        self._vectors = vectors
        self._skim = _skim(weights).session(threads)
        self._screen = _screen(weights).session(threads)
        self._finish = _finish(weights).session(threads)

    def skim(self, texts: Sequence[Tokens]) -> list[Floats]:
        return [self._skim.run(None, self._inputs(text))[0][:, 0] for text in texts]

    def screen(self, texts: Sequence[Tokens]) -> list[tuple[Floats, Floats]]:
        inputs = (self._inputs(text) | {"places": text.places} for text in texts)
        outputs = (self._screen.run(None, one) for one in inputs)
        return [(logits[0], states[0]) for logits, states in outputs]

    def finish(self, states: Sequence[Floats]) -> list[Floats]:
        return [self._finish.run(None, {"states": one[None]})[0][0] for one in states]

    def _inputs(self, tokens: Tokens) -> dict[str, NDArray[Any]]:
        return {"vectors": self._vectors[tokens.ids], **tokens.hints}


class _Graph:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str, *shape: int | str, kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str) -> None:
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def embedding(self, numbers: str, table: str) -> str:
        rows = self.input(numbers, "tokens", kind=TensorProto.INT64)
        return self.add("Gather", self._weights[f"{table}.weight"], rows)

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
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

    def head(self, states: str, name: str) -> str:
        """Unquantised: it is small, and its output is compared with thresholds."""
        matrix, bias = self.parameters(name)
        return self.add("Add", self.add("MatMul", states, matrix.T), bias)

    def session(self, threads: int) -> Any:
        graph = helper.make_graph(
            self._nodes, "tier2", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB, 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(
            helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            # The fused kernel is ten times slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"],
        )


def _skim(weights: Weights) -> _Graph:
    graph = _Graph(weights)
    vectors = graph.input("vectors", "tokens", WIDTH)
    words = graph.add(
        "LayerNormalization", vectors, np.ones(WIDTH, np.float32), epsilon=NORM_EPSILON
    )
    states = graph.linear(words, *graph.parameters("skim.words"))
    states = graph.add("Sum", states, *(graph.embedding(h, f"skim.hints.{h}") for h in HINTS))
    for number, step in enumerate(SKIM_DILATIONS):
        before = graph.add("Pad", states, np.array([step, 0, 0, 0]))
        after = graph.add("Pad", states, np.array([0, 0, step, 0]))
        trios = graph.add(
            "Concat",
            graph.add("Slice", before, np.array([0]), np.array([-step])),
            states,
            graph.add("Slice", after, np.array([step]), np.array([2 * MAX_TOKENS])),
            axis=1,
        )
        found = graph.add("Relu", graph.linear(trios, *graph.parameters(f"skim.layers.{number}")))
        states = graph.add("Add", states, found)
        if step == SKIM_DILATIONS[1]:
            genre = graph.head(graph.add("ReduceMax", found, np.array([0])), "skim.genre")
            states = graph.add("Add", states, genre)
    graph.output(graph.head(states, "skim.head"))
    return graph


def _screen(weights: Weights) -> _Graph:
    graph = _Graph(weights)
    tables = {"places": "positions"} | {name: f"hints.{name}" for name in HINTS}
    added = (graph.embedding(*pair) for pair in tables.items())
    states = graph.add("Sum", graph.input("vectors", "tokens", WIDTH), *added)
    states = graph.norm(graph.add("Unsqueeze", states, np.array([0])), "norm")
    for number in range(SCREEN_LAYERS):
        states = graph.layer(states, f"layers.{number}")
    graph.output(graph.head(states, "screen_head"))
    graph.output(states)
    return graph


def _finish(weights: Weights) -> _Graph:
    graph = _Graph(weights)
    states = graph.input("states", 1, "tokens", WIDTH)
    for number in range(SCREEN_LAYERS, NUM_LAYERS):
        states = graph.layer(states, f"layers.{number}")
    graph.output(graph.head(states, "head"))
    return graph
