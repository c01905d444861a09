"""Benches with real wires: the daemon in lockstep, a served plant, and hardware."""
