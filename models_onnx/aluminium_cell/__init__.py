"""The network that advises the aluminium cell's tap."""
