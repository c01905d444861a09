"""A 350 kA aluminium reduction cell."""

from hil.plants.aluminium_cell.plant import AluminiumCell

__all__ = ["AluminiumCell"]
