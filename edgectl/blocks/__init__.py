"""One module per block kind, named after it, with its class in `BLOCK`."""
