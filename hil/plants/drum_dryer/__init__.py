"""A two-zone drum dryer for cut tobacco, from the belt weigher to the cooler."""

from hil.plants.drum_dryer.plant import Batch, DrumDryer

__all__ = ["Batch", "DrumDryer"]
