"""A batch vacuum pan and its dilution tank."""
