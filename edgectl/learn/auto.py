"""`edgectl train auto`."""

from edgectl.learn.elm import Elm


class Auto(Elm):
    """Try the regressors and lags, and combine the best."""

    name = "auto"


METHOD = Auto
