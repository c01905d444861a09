"""A trial kiln that dries a charge of larch boards."""

from hil.plants.lumber_kiln.plant import SCHEDULES, Charge, LumberKiln

__all__ = ["SCHEDULES", "Charge", "LumberKiln"]
