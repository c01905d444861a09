"""The rule for earlier samples, which training, `predict` and the daemon share.

A sample counts only when all its inputs are there. Up to MAX_MISSED samples in a row may be missed: the
sample before them stands in, but only as history, never as the present. More is a gap, and history starts
anew.
"""

MAX_MISSED = 2
