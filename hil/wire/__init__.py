"""Emulated field devices: real Modbus and text lines on sockets, ptys and serial ports."""
