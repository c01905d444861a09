"""Adaptive predictive control of several valves together, on a model from `edgectl train dynamics`."""

from edgectl.blocks.elm_mpc.block import ElmMpc

BLOCK = ElmMpc
