"""The stages on ONNX Runtime, for CPUs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiers.classifier.encoder.base_model import SMALL, Weights
from tiers.classifier.encoder.graph import Graph
from tiers.classifier.encoder.inputs import HINTS, MAX_TOKENS, Tokens
from tiers.classifier.encoder.stages import Floats
from tiers.classifier.encoder.weights import SCREEN_LAYERS, SKIM_DILATIONS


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


def _skim(weights: Weights) -> Graph:
    graph = Graph(weights, SMALL.norm_epsilon)
    vectors = graph.input("vectors", "tokens", SMALL.width)
    words = graph.add(
        "LayerNormalization", vectors, np.ones(SMALL.width, np.float32), epsilon=SMALL.norm_epsilon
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


def _screen(weights: Weights) -> Graph:
    graph = Graph(weights, SMALL.norm_epsilon)
    tables = {"places": "positions"} | {name: f"hints.{name}" for name in HINTS}
    added = (graph.embedding(*pair) for pair in tables.items())
    states = graph.add("Sum", graph.input("vectors", "tokens", SMALL.width), *added)
    states = graph.norm(graph.add("Unsqueeze", states, np.array([0])), "norm")
    for number in range(SCREEN_LAYERS):
        states = graph.layer(states, f"layers.{number}")
    graph.output(graph.head(states, "screen_head"))
    graph.output(states)
    return graph


def _finish(weights: Weights) -> Graph:
    graph = Graph(weights, SMALL.norm_epsilon)
    states = graph.input("states", 1, "tokens", SMALL.width)
    for number in range(SCREEN_LAYERS, SMALL.num_layers):
        states = graph.layer(states, f"layers.{number}")
    graph.output(graph.head(states, "head"))
    return graph
