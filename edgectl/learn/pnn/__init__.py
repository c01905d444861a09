"""`edgectl train pnn`: a probabilistic neural network, a classifier by Parzen densities and least risk."""

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from edgectl.errors import InputError
from edgectl.learn.features import spread_of
from edgectl.learn.method import Job, PredictorMethod
from edgectl.learn.pnn.fit import PnnFit
from edgectl.learn.pnn.parzen import tune_spreads
from edgectl.learn.samples import Samples, design
from edgectl.learn.table import Floats

MOST_CLASSES = 100
MOST_TERMS = 500


class Pnn(PredictorMethod):
    """A probabilistic neural network: a class, such as a grade, and the probability of each."""

    name = "pnn"
    classifies = True

    spread: float | None = Field(None, ge=0.001, le=1000)
    """The width of the kernels, in standard deviations of the inputs. Default: by cross-validation."""
    per_input: bool = True
    """Cross-validate a spread for each input, and not one for all."""
    priors: dict[str, PositiveFloat] = Field(default_factory=dict)
    """How common each class is in use, as LABEL=SHARE for all of them. Default: as in the data."""
    loss: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """What a mistake costs, as 'TRUE>SAID=COST'; a * is any class. Mistakes not named cost 1."""
    patterns: int = Field(2000, ge=MOST_CLASSES, le=10_000)
    """The most patterns in the model. More rows than this are merged with their neighbours."""

    def fit(self, samples: Samples, job: Job) -> PnnFit:
        target, terms = samples.targets[0], samples.layout.terms()
        labels, classes = target.categories, samples.y[:, 0].astype(np.intp)
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise InputError(
                f"pnn tells 2 to {MOST_CLASSES} classes apart, and {target.name!r} has {len(labels)} "
                "different values; for a quantity, use 'edgectl train auto'"
            )
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"pnn takes at most {MOST_TERMS} inputs, lags and categories, and these make {len(terms)}: "
                "use fewer with --inputs or --lags"
            )
        priors, loss = self._priors(labels, np.bincount(classes, minlength=len(labels))), self._loss(labels)
        x = design(samples.x, terms)
        mean, deviation = x.mean(axis=0), spread_of(x)
        # Standardising a rare category would put its rows out of reach of all the others.
        deviation[[term.category is not None for term in terms]] = 1.0
        job.progress("Choosing the spread", 0.0)
        z = (x - mean) / deviation
        tuning = None if self.spread else tune_spreads(z, classes, self.per_input)
        spreads = tuning.spreads if tuning else np.full(len(terms), self.spread)
        z /= spreads
        return PnnFit(samples, z, mean, deviation, spreads, priors, loss, self.patterns, tuning)

    def _priors(self, labels: tuple[str, ...], counts: np.ndarray) -> Floats:
        if self.priors and set(self.priors) != set(labels):
            raise InputError(f"--priors needs a share for each class, and no other: {', '.join(labels)}")
        shares = np.array([self.priors[label] for label in labels]) if self.priors else counts
        return shares / shares.sum()

    def _loss(self, labels: tuple[str, ...]) -> Floats:
        """[true class, class said]."""
        loss = 1 - np.eye(len(labels))
        for mistake, cost in self.loss.items():
            written = {mistake, mistake.replace("->", ">")}
            cells = [
                (row, column)
                for row, true in enumerate(labels)
                for column, said in enumerate(labels)
                if row != column and written & {f"{true}>{said}", f"*>{said}", f"{true}>*"}
            ]
            if not cells:
                raise InputError(f"--loss {mistake!r}: write TRUE>SAID=COST, with two of {', '.join(labels)}")
            loss[tuple(zip(*cells, strict=True))] = cost
        return loss


METHOD = Pnn
