"""The hardware-in-the-loop bench: simulated plants, emulated devices and scenarios."""
