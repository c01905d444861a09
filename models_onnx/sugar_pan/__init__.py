"""The sugar pan's filter, soft sensors and dynamics."""
