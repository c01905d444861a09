"""Sparkplug B 3.0: the controller as an edge node whose metrics are its signals and modes."""
