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

# One task's programs for one stage of a step, and the block of rows that it has in hand.
THREAD = np.dtype(
    {
        "names": [
            "before",
            "each_block",
            "after",
            "whole_batch",  # runs once every task has done its rows; 0 where there is none
            "claimed",  # the last phase in which a thread took this task
            "first",  # the block's first position in the order of rows
            "place",  # the same, counted from the batch's start where there are updates
            "rows",
            "coming",  # the first position of this task's next block, roughly
            "last",  # the job's last position
            "fresh",  # 1 while the gradient holds nothing to add to
            "order",  # 0 for the rows as they lie
            "step",  # this step's record of core.backend.STEP
            "seed",
            "loss",
            "squares",
        ],
        "formats": ["i8"] * 14 + ["f8"] * 2,
        "itemsize": 128,  # no two tasks share a cache line
    }
)

# A run of steps. Step i takes the positions from bounds[i] to bounds[i + 1].
JOB = np.dtype(
    {
        "names": [
            "n_threads",
            "n_tasks",
            "n_phases",
            "phases",  # (phases, 2): where its records lie, and 1 if it is on the whole batch
            "block_rows",
            "n_steps",
            "bounds",
            "order",
            "steps",
            "seed",
            "sums",  # (tasks, steps, 2): each step's loss and squares; 0 if not wanted
            "yield_function",
            "finished",  # tasks, over all the phases since the job began
        ],
        "formats": ["i8"] * 13,
        "offsets": [*range(0, 96, 8), 128],
        "itemsize": 256,
    }
)
