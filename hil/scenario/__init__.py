"""Scenario files: what happens to a plant, what is expected, and the verdicts."""
