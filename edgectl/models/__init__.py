"""Model files and the code that runs them. It is light: the daemon imports it."""
