"""`edgectl train filter`: the model of the `elm_filter` block."""

from edgectl.learn.filter.method import Filter

METHOD = Filter

__all__ = ["METHOD", "Filter"]
