"""The neural candidates: an extreme learning machine, and a committee of perceptrons."""

import numpy as np

from edgectl.learn.auto.problem import Candidate, Problem
from edgectl.learn.auto.view import View
from edgectl.learn.backpropagation import Perceptron
from edgectl.learn.layers import random_layer
from edgectl.learn.network import Network, summed
from edgectl.learn.ridge import PENALTIES, Moments
from edgectl.learn.table import Floats

ELM_UNITS, ELM_SPREADS = 200, (0.4, 1.0)
HIDDEN = 20
MOST_ROWS = 4000
# The steps of the optimiser at each weight decay, from the strongest.
DECAY_STEPS = {3e-2: 40, 1e-2: 40, 3e-3: 40, 1e-3: 80, 3e-4: 80, 1e-4: 80, 1e-5: 80, 1e-6: 80}


def fit_elm(problem: Problem, view: View) -> Candidate:
    rng = np.random.default_rng(problem.seed)
    return min(
        (_elm(problem, view, spread, rng) for spread in ELM_SPREADS),
        key=lambda elm: problem.error(elm.held_out),
    )


def _elm(problem: Problem, view: View, spread: float, rng: np.random.Generator) -> Candidate:
    z = view.smoothed
    layer = random_layer(z, ELM_UNITS, rng, spread)
    regressors = np.hstack([z, layer(z)])
    moments = Moments.of(lambda rows: rows, regressors, problem.y[:, None])
    paths = moments.paths()
    errors = moments.path_errors(paths)
    # A penalty below the noise per row allows weights larger than the target's whole spread. Such
    # weights cancel among the rows that were seen, so validation may like them, and explode just beyond.
    plausible = min(errors.min() / len(z), PENALTIES[-1]) <= PENALTIES
    weights = paths[:, np.where(plausible, errors, np.inf).argmin()]
    last, count = weights[-1], z.shape[1]
    network = Network(last[:count], last[-1], (layer,), last[count:-1])
    return Candidate("elm", network.after(view.to_smoothed), problem.held_out(regressors, weights[..., 0]))


def fit_perceptrons(problem: Problem, view: View) -> Candidate:
    """The mean of one for each block that is left out. Decay is relaxed while that helps."""
    rng = np.random.default_rng(problem.seed)
    matrices = [view.matrix(fit) for fit in range(len(problem.blocks))]
    rows = [problem.outside(block, MOST_ROWS) for block in problem.blocks]
    perceptron = Perceptron(matrices[0].shape[1], HIDDEN, 1)
    starts = [perceptron.start(z[own], rng) for z, own in zip(matrices, rows, strict=True)]
    points, candidates = starts, []
    for decay, steps in DECAY_STEPS.items():
        points = [
            perceptron.train(point, z[own], problem.y[own, None], decay, steps)
            for point, z, own in zip(points, matrices, rows, strict=True)
        ]
        held_out = [
            perceptron.predict(point, z[block])[:, 0]
            for point, z, block in zip(points, matrices, problem.blocks, strict=True)
        ]
        candidates.append(Candidate("mlp", _committee(perceptron, points, view), np.concatenate(held_out)))
        best = min(candidates, key=lambda each: problem.error(each.held_out))
        if problem.error(candidates[-1].held_out) > 1.05 * problem.error(best.held_out):
            break
        # Decay starves most units, and from zero they would never come back.
        points = [point + 0.3 * start for point, start in zip(points, starts, strict=True)]
    return best


def _committee(perceptron: Perceptron, points: list[Floats], view: View) -> Network:
    networks = [Network(None, last[-1], (layer,), last[:-1]) for layer, last in map(perceptron.parts, points)]
    return summed(
        [network.after(view.layer(fit)).times(1 / len(points)) for fit, network in enumerate(networks)]
    )
