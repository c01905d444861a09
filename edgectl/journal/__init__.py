"""The record of every cycle: what went into the step, what came out, and the config that ran.

`writer` is the daemon's side and `reader` everyone else's. `chunks` is the format of the rows, and
`database` that of the file.
"""
