"""`edgectl report`: how the controller and its plant did, from the journal.

The journal is read once, in stretches of bounded size. Each topic is a `Section` that keeps running figures,
so memory does not grow with the journal's length.
"""
