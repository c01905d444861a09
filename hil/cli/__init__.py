"""The commands that the bench adds: `demo`, `init` and `hil`."""
