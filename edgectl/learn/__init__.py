"""From a data file to a checked model. The daemon never imports this.

`read_table` gives a Table, `train` fits a method such as `auto.Auto()` to it, and `predict` runs a
saved model.
`method.py` says how a method plugs in.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgectl.learn.prediction import predict
    from edgectl.learn.preparation import Preparation
    from edgectl.learn.read_options import ReadOptions
    from edgectl.learn.reading import read_table
    from edgectl.learn.table import Table
    from edgectl.learn.training import Trained, train

__all__ = ["Preparation", "ReadOptions", "Table", "Trained", "predict", "read_table", "train"]

# Each is a module of this package. They are listed here so that `train --help` need not import them.
METHODS = {
    "auto": "Try the regressors and lags, and combine the best. Start here.",
    "elm": "An extreme learning machine, single or deep.",
    "mlp": "A perceptron with one hidden layer, and rankings of its inputs.",
    "stepwise": "A linear formula, its terms chosen by p-value.",
    "bayesnet": "A Gaussian Bayesian network: what influences what.",
    "pnn": "A probabilistic neural network, for classes such as grades.",
    "filter": "The gross-error filter of the elm_filter block.",
    "dynamics": "The process model of the elm_mpc block.",
}

# Imported on first use, so that `edgectl --help` does not wait for pandas.
_HOMES = {
    "predict": "prediction",
    "Preparation": "preparation",
    "ReadOptions": "read_options",
    "read_table": "reading",
    "Table": "table",
    "Trained": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
