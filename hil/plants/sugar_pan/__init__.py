"""A batch vacuum pan and its dilution tank."""

from hil.plants.sugar_pan.plant import Strike, SugarPan

__all__ = ["Strike", "SugarPan"]
