"""A fitted feed-forward network with a linear path: what ridge, an ELM and an MLP all end as."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from edgectl.learn.features import Features, spread_of
from edgectl.learn.graph import Graph
from edgectl.learn.layers import Layer
from edgectl.learn.method import Fit
from edgectl.learn.ridge import Moments
from edgectl.learn.samples import Samples, design
from edgectl.learn.table import Floats

ACTIVATIONS = {"Tanh": np.tanh, "Sigmoid": expit, "Relu": lambda values: np.maximum(values, 0)}


@dataclass(frozen=True)
class TargetScale:
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, y: Floats) -> Self:
        return cls(y.mean(axis=0), spread_of(y))

    def __call__(self, y: Floats) -> Floats:
        return (y - self.mean) / self.spread


@dataclass(frozen=True)
class Network:
    """matrix @ linear + bias + hidden(matrix) @ output, on the design matrix as it is.

    All scaling is folded into the weights, which leaves onnxruntime the fewest nodes to run.
    """

    linear: Floats | None
    bias: Floats
    hidden: tuple[Layer, ...] = ()
    output: Floats | None = None
    activation: str = "Tanh"

    @classmethod
    def folding(
        cls,
        features: Features,
        hidden: Sequence[Layer],
        weights: Floats,
        scale: TargetScale,
        activation: str = "Tanh",
    ) -> Self:
        """From weights on [features, last hidden layer, 1], or without the features, to scaled targets."""
        weights = weights * scale.spread
        linear_count = len(weights) - 1 - (len(hidden[-1].bias) if hidden else 0)
        linear, bias = None, weights[-1] + scale.mean
        if linear_count:
            linear, bias = features.folded(weights[:linear_count], bias)
        if not hidden:
            return cls(linear, bias)
        return cls(
            linear, bias, (features.folded(*hidden[0]), *hidden[1:]), weights[linear_count:-1], activation
        )

    def predict(self, matrix: Floats) -> Floats:
        result = self.bias if self.linear is None else matrix @ self.linear + self.bias
        for layer in self.hidden:
            matrix = ACTIVATIONS[self.activation](matrix @ layer.weights + layer.bias)
        return result if self.output is None else result + matrix @ self.output

    def build(self, graph: Graph, matrix: str) -> str:
        result = self.bias if self.linear is None else graph.affine(matrix, self.linear, self.bias)
        for layer in self.hidden:
            matrix = graph.op(self.activation, graph.affine(matrix, *layer))
        return str(result) if self.output is None else graph.op("Gemm", matrix, self.output, result)

    def after(self, first: Layer) -> Self:
        """The same network on what `first` takes, which is applied with no activation."""
        hidden = [
            Layer(first.weights @ weights, first.bias @ weights + bias) for weights, bias in self.hidden[:1]
        ]
        network = replace(self, hidden=(*hidden, *self.hidden[1:]))
        if self.linear is None:
            return network
        return replace(network, linear=first.weights @ self.linear, bias=first.bias @ self.linear + self.bias)

    def times(self, share: float) -> Self:
        linear, output = (None if part is None else part * share for part in (self.linear, self.output))
        return replace(self, linear=linear, bias=self.bias * share, output=output)


def summed(networks: Sequence[Network]) -> Network:
    """One network for the sum of several, each with at most one hidden layer of tanh."""
    linears = [network.linear for network in networks if network.linear is not None]
    linear = np.sum(linears, axis=0) if linears else None
    bias = np.sum([network.bias for network in networks], axis=0)
    layers = [layer for network in networks for layer in network.hidden]
    if not layers:
        return Network(linear, bias)
    layer = Layer(np.hstack([layer.weights for layer in layers]), np.hstack([layer.bias for layer in layers]))
    return Network(
        linear, bias, (layer,), np.vstack([net.output for net in networks if net.output is not None])
    )


class NetworkFit(Fit):
    def __init__(self, samples: Samples, network: Network) -> None:
        super().__init__(samples)
        self.terms = samples.layout.terms()
        self.network = network

    def predict(self, x: Floats) -> Floats:
        return self.network.predict(design(x, self.terms))

    def build(self, graph: Graph, x: str) -> str:
        return self.network.build(graph, graph.design(x, self.terms))


def fit_ridge(samples: Samples) -> NetworkFit:
    """The baseline that every regressor is scored beside."""
    features, scale = Features.of(samples, most=600), TargetScale.of(samples.y)
    moments = Moments.of(features, samples.x, scale(samples.y))
    weights = moments.path(moments.total)[moments.best_penalty()]
    return NetworkFit(samples, Network.folding(features, (), weights, scale))
