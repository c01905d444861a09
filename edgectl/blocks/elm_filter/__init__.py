"""The ELM autoencoder that takes gross errors and pulsation out of readings."""

from edgectl.blocks.elm_filter.block import ElmFilter

BLOCK = ElmFilter
