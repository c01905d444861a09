"""Fixtures for bench tests written in Python."""
