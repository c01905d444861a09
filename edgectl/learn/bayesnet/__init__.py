"""`edgectl train bayesnet`: a linear-Gaussian network over all columns, and its prediction of the targets."""

from collections.abc import Sequence
from math import log

import numpy as np
from pydantic import Field

from edgectl.errors import InputError
from edgectl.learn.bayesnet.evidence import Evidence
from edgectl.learn.bayesnet.fit import BayesNetFit
from edgectl.learn.bayesnet.network import learn_network
from edgectl.learn.bayesnet.search import best_predictors, descendants
from edgectl.learn.method import Job, PredictorMethod
from edgectl.learn.samples import Samples, Term, design, evenly
from edgectl.learn.table import Mask

MOST_NODES = 200
MOST_LAGGED_TERMS = 4000
# Rows of a time series repeat each other, so significance alone would admit nearly every lag.
LEAST_LAG_GAIN = 0.02


class BayesNet(PredictorMethod):
    """A Bayesian network: which columns bear on which, their influence, and a prediction with its spread."""

    name = "bayesnet"
    max_targets = 20
    target_optional = True
    updates = True

    require: tuple[str, ...] = ()
    """Arcs that the network must have, as 'FROM>TO'."""
    forbid: tuple[str, ...] = ()
    """Arcs that it must not have, as 'FROM>TO'. A * is any column: 'moisture>*'."""
    confidence: float = Field(0.95, ge=0.5, lt=1)
    """The confidence of the distance-covariance screen and of the independence tests."""
    refine: bool = True
    """After max-min hill climbing, search over orders of the nodes for a network that scores better.
    Without it, inputs that move together, such as lags, hide each other and predictions can be far worse."""

    def fit(self, samples: Samples, job: Job) -> BayesNetFit:
        job.progress("Learning the network", 0.0)
        if job.earlier is None:
            terms = _choose_terms(samples)
            return self._fit(samples, terms, Evidence.of(_nodes(samples, terms)))
        details = job.earlier.card_of(self.name).details
        by_name = {term.name: term for term in samples.layout.terms()}
        terms = [by_name[name] for name in details["terms"]]
        method = self.model_validate(details["settings"] | self.model_dump(exclude_defaults=True))
        return method._fit(samples, terms, Evidence.stored(job.earlier.arrays).plus(_nodes(samples, terms)))

    def _fit(self, samples: Samples, terms: list[Term], evidence: Evidence) -> BayesNetFit:
        columns = [samples.layout.inputs[term.input].name for term in terms]
        targets = [target.name for target in samples.targets]
        aliases = [(term.name, column) for term, column in zip(terms, columns, strict=True)]
        aliases += [(target, target) for target in targets]
        required = _arcs("--require", self.require, [(name,) for name, _ in aliases])
        forbidden = _arcs("--forbid", self.forbid, aliases)
        if np.diag(descendants(required)).any():
            raise InputError("--require: these arcs make a loop, which a network cannot have")
        # An arc named in full beats a * in --forbid, so only the very same arc is a contradiction.
        if both := set(map(_ends, self.require)) & set(map(_ends, self.forbid)):
            raise InputError(f"the arc {'>'.join(min(both))!r} is both required and forbidden")
        forbidden = (forbidden | _impossible(terms, len(targets))) & ~required
        network = learn_network(evidence, required, forbidden, self.confidence, self.refine)
        return BayesNetFit(samples, terms, network, self.model_dump())


def _nodes(samples: Samples, terms: Sequence[Term]) -> np.ndarray:
    return np.hstack([design(samples.x, terms), samples.y])


def _choose_terms(samples: Samples) -> list[Term]:
    """Every input now, and those earlier samples that tell something more about a target."""
    terms = [term for term in samples.layout.terms() if term.category != 0]
    if samples.layout.lags and len(terms) <= MOST_LAGGED_TERMS:
        rows = samples.take(evenly(len(samples), 20_000))
        correlation = Evidence.of(_nodes(rows, terms)).correlation
        offered = np.arange(len(correlation)) < len(terms)
        penalty = max((log(len(rows)) + 2 * log(len(terms))) / len(rows), LEAST_LAG_GAIN)
        useful = [
            best_predictors(correlation, int(node), offered, penalty) for node in np.flatnonzero(~offered)
        ]
        terms = [term for term, *uses in zip(terms, *useful, strict=False) if not term.lag or any(uses)]
    if len(terms) + len(samples.targets) > MOST_NODES:
        raise InputError(
            f"a network has at most {MOST_NODES} nodes, picked from {MOST_LAGGED_TERMS} lagged terms, and "
            f"this one would have {len(terms) + len(samples.targets)}: use fewer with --inputs or --lags"
        )
    return terms


def _ends(arc: str) -> tuple[str, str]:
    parent, _, child = arc.replace("->", ">").replace("→", ">").partition(">")
    return parent.strip(), child.strip()


def _arcs(option: str, texts: Sequence[str], aliases: Sequence[tuple[str, ...]]) -> Mask:
    def matching(name: str, text: str) -> list[int]:
        found = [node for node, names in enumerate(aliases) if name in names or name == "*"]
        if not found:
            nodes = ", ".join(names[0] for names in aliases[:30])
            raise InputError(f"{option} {text!r}: write FROM>TO, with two of {nodes}")
        return found

    arcs = np.zeros((len(aliases), len(aliases)), bool)
    for text in texts:
        arcs[np.ix_(*(matching(name, text) for name in _ends(text)))] = True
    np.fill_diagonal(arcs, False)
    return arcs


def _impossible(terms: Sequence[Term], target_count: int) -> Mask:
    """Nothing acts on the past, and a category is not a straight line in a measurement."""
    lags = np.array([term.lag for term in terms] + [0] * target_count)
    is_category = np.array([term.category is not None for term in terms] + [False] * target_count)
    is_number = ~is_category[:, None]
    return is_number & ((lags[:, None] < lags) | is_category)


METHOD = BayesNet
