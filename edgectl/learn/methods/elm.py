"""Extreme learning machines: fixed hidden layers and a linear path, with the output solved by ridge."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from edgectl.data.table import Floats
from edgectl.errors import InputError
from edgectl.learn.method import Fit, Job, NetworkFit, PredictorMethod
from edgectl.learn.numerics.layers import ACTIVATION_SPREAD, Layer, autoencoder_stack, random_layer, through
from edgectl.learn.numerics.network import Features, Network, TargetScale
from edgectl.learn.numerics.ridge import PENALTIES, GramBlocks, until_worse
from edgectl.learn.numerics.samples import Samples, chunks, evenly
from edgectl.models.store import Arrays

SIZES = (8, 16, 32, 64, 128, 256)
SPREADS = (0.35, ACTIVATION_SPREAD, 1.4)
HIDDEN_PENALTIES = np.geomspace(1e-7, 1, 8)
SEARCH_ROWS = 20_000
EVOLUTION_ROWS = 5_000
MAX_LINEAR_FEATURES = 300
# From here on, the rounding of single precision is well below the penalty.
QUICK_ROWS, QUICK_PENALTY = 5000, 0.99e-5
# A larger network must validate this much better, in squared error, for each doubling.
COST_OF_DOUBLING = 1.01

Units = Annotated[int, Field(ge=1, le=2048)]


@dataclass(frozen=True)
class Hyperparameters:
    """What the search settles."""

    hidden: int
    spread: float
    penalty: float
    linear_penalty: float

    def penalties(self, linear_count: int) -> Floats:
        return np.repeat([self.linear_penalty, self.penalty], [linear_count, self.hidden])


class ElmStructure(NamedTuple):
    """All of an ELM but its output weights."""

    features: Features
    layers: list[Layer]
    scale: TargetScale

    def regressors(self, x: Floats) -> Floats:
        features = self.features(x)
        return np.hstack([features, through(self.layers, features)])

    def moments(self, samples: Samples) -> GramBlocks:
        return GramBlocks.of(self.regressors, samples.x, self.scale(samples.y))

    def quick_moments(self, samples: Samples) -> GramBlocks:
        """As one block, with the last layer and its own products in single precision, which is quicker."""
        last = Layer._make(part.astype(np.float32) for part in self.layers[-1])
        count, units, y = self.features.count, len(last.bias), self.scale(samples.y)
        sums = np.zeros([units + count + 1 + y.shape[1]] * 2)
        for part in chunks(len(samples), 1024):
            features = self.features(samples.x[part])
            hidden = last(through(self.layers[:-1], features).astype(np.float32))
            exact = np.hstack([features, np.ones((len(features), 1)), y[part]])
            sums[:units, :units] += hidden.T @ hidden
            sums[units:, :units] += exact.T @ hidden.astype(float)
            sums[units:, units:] += exact.T @ exact
        sums[:units, units:] = sums[units:, :units].T
        order = np.r_[units : units + count, :units, units + count : len(sums)]
        return GramBlocks(sums[np.ix_(order, order)][None], count + units)

    def network(self, weights: Floats) -> Network:
        return Network.folding(self.features, self.layers, weights, self.scale)


class Elm(PredictorMethod):
    """An extreme learning machine with a linear path, single or deep.

    Ridge regression solves its output weights, and blocked cross-validation chooses its size and penalty.
    With no forgetting, --update gives the same weights as one fit on the old and the new rows.
    """

    name = "elm"
    max_targets = 16
    updates = True

    hidden: Units | None = None
    """Units in the random layer. Default: found by the search."""
    layers: tuple[Units, ...] = ()
    """Sizes of autoencoder layers before the random one, such as 32,16 for a deep ELM."""
    search: Literal["validation", "evolution"] = "validation"
    """How size, weight scale and penalty are found: on a grid, or by differential evolution. Both judge by
    blocked cross-validation."""
    forgetting: float = Field(1.0, gt=0.9, le=1)
    """With --update: the weight that the past keeps at each new row, such as 0.999."""
    updatable: bool = True
    """Keep what --update needs in the file. It is most of the file's size."""

    def fit(self, samples: Samples, job: Job) -> Fit:
        if job.earlier:
            return self._updated(samples, job)
        few = samples.take(
            evenly(len(samples), SEARCH_ROWS if self.search == "validation" else EVOLUTION_ROWS)
        )
        features = Features.of(few, MAX_LINEAR_FEATURES)
        search = self.search_grid if self.search == "validation" else self._evolve
        return self.solved(samples, search(few, features, job)[0], job)

    def refit(self, scored: Fit, samples: Samples, job: Job) -> Fit:
        assert isinstance(scored, ElmFit)
        return self._updated(samples, job) if job.earlier else self.solved(samples, scored.shape, job)

    def machine(
        self, samples: Samples, features: Features, hidden: int, spread: float, job: Job
    ) -> ElmStructure:
        """The first units of a wide layer are the narrow layer of the same seed, so one serves many sizes."""
        rng = job.rng()
        seen = features(samples.x[evenly(len(samples), 2000)])
        layers = autoencoder_stack(seen, self.layers, rng)
        wide = random_layer(through(layers, seen), max(hidden, SIZES[-1]), rng, spread)
        last = Layer(np.ascontiguousarray(wide.weights[:, :hidden]), wide.bias[:hidden])
        return ElmStructure(features, [*layers, last], TargetScale.of(samples.y))

    def search_grid(self, samples: Samples, features: Features, job: Job) -> tuple[Hyperparameters, float]:
        """The best shape, and its validation error."""
        sizes = [self.hidden] if self.hidden else [size for size in SIZES if size <= max(8, len(samples))]
        errors: dict[Hyperparameters, float] = {}
        linear_penalty = _linear_penalty(samples, features)
        for done, spread in enumerate(SPREADS):
            job.progress("Sizing the ELM", done / len(SPREADS))
            widest = self.machine(samples, features, sizes[-1], spread, job).moments(samples)
            for size in sizes:
                moments = widest.first(features.count + size)
                shapes = [
                    Hyperparameters(size, spread, each, linear_penalty)
                    for each in HIDDEN_PENALTIES[::-1].tolist()
                ]
                errors |= until_worse(((shape, _validation_error(moments, shape)) for shape in shapes), 1.05)
        best = min(errors, key=lambda shape: _cost(shape, errors[shape]))
        return best, errors[best]

    def _evolve(self, samples: Samples, features: Features, job: Job) -> tuple[Hyperparameters, float]:
        from scipy.optimize import differential_evolution

        linear_penalty, generations = _linear_penalty(samples, features), 10

        def shape_of(genes: Floats) -> Hyperparameters:
            size, spread, penalty = np.exp(genes).tolist()
            return Hyperparameters(self.hidden or round(size), spread, penalty, linear_penalty)

        def cost(genes: Floats) -> float:
            shape = shape_of(genes)
            moments = self.machine(samples, features, shape.hidden, shape.spread, job).moments(samples)
            return _cost(shape, _validation_error(moments, shape))

        def show(intermediate_result: Any) -> None:
            job.progress("Evolving the ELM", intermediate_result.nit / generations)

        bounds = np.log([(4, SIZES[-1]), (0.2, 3.0), (HIDDEN_PENALTIES[0], HIDDEN_PENALTIES[-1])])
        found = differential_evolution(
            cost,
            bounds,
            popsize=5,
            maxiter=generations,
            tol=0.003,
            polish=False,
            rng=job.rng(),
            callback=show,
        )
        return shape_of(found.x), found.fun

    def solved(self, samples: Samples, shape: Hyperparameters, job: Job) -> "ElmFit":
        job.progress("Fitting the ELM", 0.0)
        features = Features.of(samples, MAX_LINEAR_FEATURES)
        machine = self.machine(samples, features, shape.hidden, shape.spread, job)
        is_quick = len(samples) >= QUICK_ROWS and shape.penalty >= QUICK_PENALTY
        moments = machine.quick_moments(samples) if is_quick else machine.moments(samples)
        penalties = shape.penalties(features.count)
        covariance = (
            np.linalg.inv(moments.penalised(moments.total, penalties)).astype(float)
            if self.updatable
            else None
        )
        return ElmFit(samples, machine, shape, moments.solve(moments.total, penalties), covariance)

    def _updated(self, samples: Samples, job: Job) -> "ElmFit":
        from edgectl.learn.numerics.online_elm import OnlineElm

        assert job.earlier
        if self.model_fields_set & {"hidden", "layers", "search"}:
            raise InputError("--update keeps the model's layers: leave out --hidden, --layers and --search")
        machine, weights, covariance = _unpacked(job.earlier.arrays, samples)
        online = OnlineElm(machine.layers[-1], weights, covariance, self.forgetting)
        for part in chunks(len(samples)):
            job.progress("Updating the ELM", part.start / len(samples))
            features = machine.features(samples.x[part])
            online.update(features, machine.scale(samples.y[part]), through(machine.layers[:-1], features))
        shape = Hyperparameters(**job.earlier.card_of(self.name).details["shape"])
        return ElmFit(samples, machine, shape, weights, covariance if self.updatable else None)


def _linear_penalty(samples: Samples, features: Features) -> float:
    """The penalty that suits plain ridge."""
    best = GramBlocks.of(features, samples.x, TargetScale.of(samples.y)(samples.y)).best_penalty()
    return float(PENALTIES[best])


def _validation_error(moments: GramBlocks, shape: Hyperparameters) -> float:
    penalties = shape.penalties(moments.count - shape.hidden)
    return float(moments.validation_error(partial(moments.solve, penalties=penalties)))


def _cost(shape: Hyperparameters, error: float) -> float:
    return float(error * COST_OF_DOUBLING ** np.log2(shape.hidden))


class ElmFit(NetworkFit):
    def __init__(
        self,
        samples: Samples,
        machine: ElmStructure,
        shape: Hyperparameters,
        weights: Floats,
        covariance: Floats | None,
    ) -> None:
        super().__init__(samples, machine.network(weights))
        self.machine, self.shape, self.weights, self.covariance = machine, shape, weights, covariance
        self.sizes = [len(layer.bias) for layer in machine.layers]

    def details(self) -> dict[str, Any]:
        return {"layers": self.sizes, "shape": asdict(self.shape)}

    def summary(self) -> dict[str, Any]:
        return {"layers": self.sizes, **asdict(self.shape)}

    def lines(self) -> list[str]:
        sizes = "-".join(map(str, [self.machine.features.count, *self.sizes, len(self.targets)]))
        return [
            f"An extreme learning machine with layers of {sizes} units, plus a linear term.",
            f"Its regularisation (ridge penalty) is {self.shape.penalty:.2g}.",
        ]

    def arrays(self) -> Arrays:
        if self.covariance is None:
            return {}
        features, layers, scale = self.machine
        arrays = {
            "scaling": np.array([features.mean, features.spread]),
            "target_scaling": np.array([scale.mean, scale.spread]),
            "weights": self.weights,
            "covariance": self.covariance[np.triu_indices(len(self.covariance))],
            **{f"layer{index}": np.vstack(layer) for index, layer in enumerate(layers)},
        }
        return arrays if features.basis is None else {**arrays, "basis": features.basis}


def _unpacked(arrays: Arrays, samples: Samples) -> tuple[ElmStructure, Floats, Floats]:
    if not arrays:
        raise InputError("that model was trained with --no-updatable: train a new one on all the data")
    features = Features(
        samples.layout.terms(), arrays["scaling"][0], arrays["scaling"][1], arrays.get("basis")
    )
    stacked = [values for name, values in arrays.items() if name.startswith("layer")]
    layers = [Layer(values[:-1], values[-1]) for values in stacked]
    weights = np.array(arrays["weights"], order="C")
    covariance = np.zeros((len(weights), len(weights)))
    upper = np.triu_indices(len(weights))
    covariance[upper] = covariance.T[upper] = arrays["covariance"]
    return ElmStructure(features, layers, TargetScale(*arrays["target_scaling"])), weights, covariance


METHOD = Elm
