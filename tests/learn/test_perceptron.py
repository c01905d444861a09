import numpy as np
import pytest

from edgectl.learn.numerics.perceptron import PIECE_ROWS, Perceptron
from tests.learn.commands import normals


@pytest.mark.parametrize(("outputs", "relu"), [(1, False), (2, False), (1, True), (2, True)])
def test_training_ends_where_the_stated_loss_is_flat(outputs, relu):
    z = normals(0, PIECE_ROWS + 500, 2)
    y = np.column_stack([np.abs(z[:, 0]) + 1, np.tanh(z[:, 1])])[:, :outputs]
    perceptron, decay = Perceptron(2, 3, outputs, relu), 1e-2

    def loss(point):
        layer, last = perceptron.parts(point)
        penalty = np.sum(layer.weights**2) + np.sum(last[:-1] ** 2)
        return np.sum((perceptron.predict(point, z) - y) ** 2) / len(z) + decay * penalty

    def steepest(point):
        return max(abs(loss(point + step) - loss(point - step)) / 2e-5 for step in 1e-5 * np.eye(len(point)))

    start = perceptron.start(z, np.random.default_rng(0))
    assert steepest(perceptron.train(start, z, y, decay, 500)) < 0.003 * steepest(start)


def test_only_dead_units_are_revived():
    perceptron = Perceptron(2, 3, 1)
    start = perceptron.start(normals(0, 50, 2), np.random.default_rng(0))
    point = np.ones_like(start)
    perceptron.parts(point)[1][1] = 1e-6
    layer, last = perceptron.parts(perceptron.revived(point, start) - point)
    assert layer.weights.any(axis=0).tolist() == [False, True, False]
    assert last.any(axis=1).tolist() == [False, True, False, False]
