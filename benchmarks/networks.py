"""Known linear-Gaussian networks: rows drawn from them, and how well a learned graph matches."""

import json
from graphlib import TopologicalSorter

import numpy as np


def published_network(path):
    """Names, weights[parent, child] and noise deviations from a pgmpy JSON file."""
    document = json.loads(path.read_text())
    names = document["nodes"]
    weights = np.zeros((len(names), len(names)))
    for parent, child in document["arcs"]:
        weights[names.index(parent), names.index(child)] = document["cpds"][child]["coefficients"][parent][0]
    return names, weights, np.sqrt([document["cpds"][name]["variance"][0] for name in names])


def random_network(width, random):
    """About 1.5 arcs a node, in a shuffled order."""
    present = np.triu(random.random((width, width)) < 3 / (width - 1), 1)
    weights = present * random.uniform(0.3, 1.0, present.shape) * random.choice([-1, 1], present.shape)
    order = random.permutation(width)
    return [f"x{node}" for node in range(width)], weights[np.ix_(order, order)], np.ones(width)


def draw(weights, noise, count, random):
    rows = random.normal(size=(count, len(noise))) * noise
    parents = {node: np.flatnonzero(column) for node, column in enumerate(weights.T)}
    for node in TopologicalSorter(parents).static_order():
        rows[:, node] += rows[:, parents[node]] @ weights[parents[node], node]
    return rows


def as_graph(arcs, names):
    graph = np.zeros((len(names), len(names)), bool)
    for parent, child in arcs:
        graph[names.index(parent), names.index(child)] = True
    return graph


def skeleton_f1(found, weights):
    found, true = found | found.T, (weights != 0) | (weights.T != 0)
    return 2 * (found & true).sum() / (found.sum() + true.sum())
