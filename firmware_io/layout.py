"""The columns of the tables that the decoding kernel reads.

numba's cache does not notice a change here, so touch kernel.py after one.
"""

# A row of `blocks`: one read, or one instrument's line. END is one past its last row in the other tables.
NEWS, DATED_S, END, SHORTEST_STALE_S = range(4)
BLOCK_COLUMNS = 4
FRESH, FAILED = 1.0, 2.0

# A row of `layout` and of `numbers`: one input. AT and EXPONENT_AT are offsets into the raw bytes.
PLACE, AT, SIZE, SWAPS, KIND, BIT, EXPONENT_AT, FIRST_MARKER, LAST_MARKER = range(9)
SCALE, OFFSET, AT_4MA, AT_20MA, LOW, HIGH, STALE_S = range(7)
UNSIGNED, SIGNED, FLOAT, BOOL = range(4)
