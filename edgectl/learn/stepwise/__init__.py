"""`edgectl train stepwise`: a linear formula in the inputs that pass a significance test."""

from typing import Self

from pydantic import Field, model_validator

from edgectl.errors import InputError
from edgectl.learn.method import Job, PredictorMethod
from edgectl.learn.samples import Layout, Samples, Term, design
from edgectl.learn.stepwise.fit import StepwiseFit
from edgectl.learn.stepwise.regression import Regression, select

MOST_TERMS = 1000


class Stepwise(PredictorMethod):
    """Linear regression on the inputs that earn their place by p-value, as a plain formula."""

    name = "stepwise"

    enter: float = Field(0.15, gt=0, le=1)
    """An input enters if its p-value is at most this. 1 takes every input."""
    remove: float | None = Field(None, gt=0, le=1)
    """An input leaves again if its p-value rises above this. Default: the same as --enter."""
    force: tuple[str, ...] = ()
    """Inputs that stay whatever their p-value, such as one to solve for."""

    @model_validator(mode="after")
    def _cannot_cycle(self) -> Self:
        if self.remove is not None and self.remove < self.enter:
            raise ValueError(f"--remove must be at least --enter, which is {self.enter:g}")
        return self

    def fit(self, samples: Samples, job: Job) -> StepwiseFit:
        terms = _terms(samples)
        groups = _groups(samples.layout, terms)
        names = list(groups)
        for name in self.force:
            if name not in groups:
                raise InputError(f"--force: {name!r} is not one of the inputs, {', '.join(names[:30])}")
        kept = [place for place, name in enumerate(names) if name in self.force]
        needed = sum(len(groups[names[place]]) for place in kept) + 2
        if len(samples) < needed:
            raise InputError(f"this regression needs {needed} rows, and there are {len(samples)} to fit on")
        job.progress("Selecting inputs", 0.0)
        regression = Regression(design(samples.x, terms), samples.y[:, 0])
        chosen, steps = select(regression, list(groups.values()), kept, self.enter, self.remove or self.enter)
        return StepwiseFit(samples, terms, groups, regression, [names[place] for place in chosen], steps)


def _terms(samples: Samples) -> list[Term]:
    """Each category is measured against the first one that these rows have."""
    terms = [
        term
        for term in samples.layout.terms()
        if term.category is None or term.category > samples.x[:, term.column].min()
    ]
    if len(terms) > MOST_TERMS:
        raise InputError(
            f"stepwise chooses among at most {MOST_TERMS} terms, and these inputs, lags and categories make "
            f"{len(terms)}: use fewer with --inputs or --lags"
        )
    return terms


def _groups(layout: Layout, terms: list[Term]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {variable.name: [] for variable in layout.inputs}
    for place, term in enumerate(terms):
        name = term.name if term.category is None else layout.inputs[term.input].name
        groups.setdefault(name, []).append(place)
    return groups


METHOD = Stepwise
