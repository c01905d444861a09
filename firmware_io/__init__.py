"""Modbus and line instruments on non-blocking links."""
