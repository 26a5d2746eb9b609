"""A `cached_property` that takes no lock, as in Python 3.12 and later.

In Python 3.11, all instances share one lock for each property. Threads would take turns at work
that they could do at once, and a fork could inherit a lock that is held.
"""

import functools
from contextlib import nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        def __init__(self, function):
            super().__init__(function)
            self.lock = nullcontext()
