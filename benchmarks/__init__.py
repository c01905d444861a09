"""Timings beside their peers, and the proofs that are too long for the test suite."""
