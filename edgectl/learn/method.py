'''How a training method plugs in.

`edgectl train NAME` finds a module in the table `methods.METHODS`, and takes its `METHOD`: a subclass
of `PredictorMethod` or `SeriesMethod`. The class is the method's settings. Each field is a keyword in Python
and an option on the command line, with the docstring under it as help:

    class Ridge(PredictorMethod):
        """One line for --help."""

        name = "ridge"
        penalty: float = Field(1.0, gt=0)        # --penalty 0.5
        """How hard the weights are pulled to zero."""

        def fit(self, samples: Samples, job: Job) -> Fit: ...

    METHOD = Ridge

A `bool` is a --flag/--no-flag pair, a `Literal` a choice, a `tuple[X, ...]` a list with commas that may be
repeated, and a `dict[str, X]` the same of NAME=VALUE. Anything else reaches pydantic as text, so `Duration`
and `Path` work. An alias names the option. To refuse data or options, raise `InputError`.
'''

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import ConfigDict

from edgectl.data.table import Column, Floats, Progress, Table
from edgectl.learn.numerics.samples import Samples, design
from edgectl.models.card import Card, Variable, Verdict
from edgectl.models.store import Arrays, StoredModel
from firmware_io.schema import Settings

if TYPE_CHECKING:
    from edgectl.learn.numerics.graph import Graph
    from edgectl.learn.numerics.network import Network
    from edgectl.report.page import Page

CONDEMNS = re.compile("do not (use|control with) it", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """What the user asked for, beyond the method's own settings. The names exist in the table."""

    inputs: tuple[str, ...] = ()  # --inputs, or else every other usable column.
    targets: tuple[str, ...] = ()
    lags: int | None = None  # None where --lags was not given.
    seed: int = 0
    test_share: float = 0.2  # The later share of the rows that is kept for scoring.
    inputs_given: bool = False
    earlier: StoredModel | None = None  # The model of --update, with its card and arrays.
    progress: Progress = field(default=lambda doing, done: None)

    def rng(self) -> np.random.Generator:
        """A fresh generator, so that the same seed gives the same model."""
        return np.random.default_rng(self.seed)


class FitResult:
    """What a fit adds to the terminal, `--json` and the report. All of it is optional."""

    def summary(self) -> dict[str, Any]:
        """Keys for the top level of `--json`. Numpy values are fine."""
        return {}

    def lines(self) -> list[str]:
        """Plain lines for the terminal, such as a formula."""
        return []

    def report_lines(self) -> list[str]:
        """The lines for the report, without what `report` shows in full."""
        return self.lines()

    def warnings(self) -> list[str]:
        """What the user must not overlook. It stands out in the terminal and in the report."""
        return []

    def report(self, page: "Page") -> None:
        """Add sections to the HTML report."""


class Fit(FitResult):
    """A fitted predictor. It needs the inputs and lags of the samples that it is made from.

    `predict` and `build` must agree: the saved graph is run in onnxruntime and compared with `predict`.
    Both give [rows, outputs]: the targets (for a classifier, the class's index), then `extra_outputs`.
    """

    def __init__(self, samples: Samples, extra_outputs: tuple[Variable, ...] = ()) -> None:
        self.layout = samples.layout
        self.targets = samples.targets
        self.extra_outputs = extra_outputs  # Spreads or probabilities.

    def predict(self, x: Floats) -> Floats:
        """Outputs for windows laid out as `self.layout`. It is given a few thousand rows at a time."""
        raise NotImplementedError

    def build(self, graph: "Graph", x: str) -> str:
        """The same as ONNX nodes. Returns the tensor of outputs."""
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        """JSON for `card.details`."""
        return {}

    def arrays(self) -> Arrays:
        """Kept inside the file for a later --update, which finds them in `job.earlier.arrays`."""
        return {}


class NetworkFit(Fit):
    """A fit that is one `Network` on every term."""

    def __init__(self, samples: Samples, network: "Network") -> None:
        super().__init__(samples)
        self.terms = samples.layout.terms()
        self.network = network

    def predict(self, x: Floats) -> Floats:
        return self.network.predict(design(x, self.terms))

    def build(self, graph: "Graph", x: str) -> str:
        return self.network.build(graph, graph.design(x, self.terms))


@dataclass
class SeriesFit(FitResult):
    """A fitted .npz model. Subclass it to override the methods of `FitResult`."""

    card: Card
    arrays: Arrays

    def verdict(self) -> Verdict | None:
        """For the card. A warning that says not to use the model, or not to control with it, fails it."""
        return Verdict.worst_of(
            [
                Verdict(level="fail" if CONDEMNS.search(text) else "warn", text=text)
                for text in self.warnings()
            ]
        )


class Method(Settings):
    model_config = ConfigDict(validate_by_name=True)

    name: ClassVar[str]
    # How many columns --target may name: none, one, or several.
    max_targets: ClassVar[int] = 1
    # Where --target is left out: True takes the last column and says so; False is an error.
    target_optional: ClassVar[bool] = False
    takes_categories: ClassVar[bool] = True
    # Offers --update MODEL. Inputs, targets and lags are then that model's, and `job.earlier` holds it.
    updates: ClassVar[bool] = False

    def other_columns(self) -> tuple[str, ...]:
        """Columns that its own settings name. They are checked and kept, and are no default inputs."""
        return ()


class PredictorMethod(Method):
    """Gives an .onnx model of the targets from a window of inputs.

    The caller prepares the rows, fits on the earlier ones, scores on the later ones beside the baselines,
    then fits on all rows and saves that fit. Scores, residuals, correlations, permutation importances and
    the confusion matrix are reported for every method alike.
    """

    classifies: ClassVar[bool] = False

    def default_lags(self, table: Table, job: Job) -> int:
        """Where --lags is not given. It must not look at the rows that will score the model."""
        return 0

    def fit(self, samples: Samples, job: Job) -> Fit:
        raise NotImplementedError

    def refit(self, scored: Fit, samples: Samples, job: Job) -> Fit:
        """The fit on all rows. Override it to keep costly choices that `scored` has made."""
        return self.fit(samples, job)


class SeriesMethod(Method):
    """Gives an .npz model from the series as a whole, and scores it itself.

    The table is in time order, and `table.runs(names)` gives its unbroken stretches. `table.split` gives the
    rows to score on, and `table.variables(names)` and `table.period_s` what the card needs.
    """

    takes_categories = False

    def fit(self, table: Table, job: Job) -> SeriesFit:
        raise NotImplementedError

    @classmethod
    def run(cls, model: StoredModel, table: Table) -> Mapping[str, Floats] | list[Column]:
        """For `edgectl predict`: columns as long as the table, causal, NaN where there is no result.

        The table has the card's inputs and period. `table.steps[row]` says how many periods have passed.
        """
        raise NotImplementedError
