"""The records that Python, the compiled loop and the kernels share. Pointers are integers."""

import numpy as np

# A matrix argument of a kernel.
MATRIX = np.dtype(
    [
        ("address", "i8"),
        ("stride", "i8"),  # elements from one row to the next
        ("rows", "i8"),  # BLOCK_ROWS: as many as the block in hand
        ("columns", "i8"),
        ("advance", "i8"),  # elements to skip for each row before the block's place
    ]
)
BLOCK_ROWS = -1
MAX_BLOCK_ROWS = 1024

# A program is a list of calls, ended by one whose kernel is 0.
MAX_ARGUMENTS = 7
CALL = np.dtype([("kernel", "i8"), ("arguments", "i8", MAX_ARGUMENTS)])

# One thread's programs, and the block of rows that it has in hand.
THREAD = np.dtype(
    {
        "names": [
            "before",  # the program that starts a step
            "each_block",
            "after",
            "update",  # runs between two barriers; 0 where there is none
            "first",  # the block's first position in the order of rows
            "place",  # the same, counted from the batch's start where there are updates
            "rows",
            "coming",  # the first position of this thread's next block, roughly
            "last",  # the job's last position
            "fresh",  # 1 while the gradient holds nothing to add to
            "order",  # 0 for the rows as they lie
            "step",  # this step's record of core.backend.STEP
            "seed",
            "loss",
            "squares",
        ],
        "formats": ["i8"] * 13 + ["f8"] * 2,
        "itemsize": 128,  # no two threads share a cache line
    }
)

# A run of steps. Step i takes the positions from bounds[i] to bounds[i + 1].
JOB = np.dtype(
    {
        "names": [
            "n_threads",
            "threads",
            "block_rows",
            "n_steps",
            "bounds",
            "order",
            "steps",
            "seed",
            "sums",  # (threads, steps, 2): each step's loss and squares; 0 if not wanted
            "yield_function",
            "cancelled",
            "arrivals",  # at the barrier, since the job began
        ],
        "formats": ["i8"] * 12,
        "offsets": [*range(0, 88, 8), 128],
        "itemsize": 256,
    }
)
