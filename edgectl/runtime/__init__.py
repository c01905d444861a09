"""The daemon: everything with an effect on the machine."""
