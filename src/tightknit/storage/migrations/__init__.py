"""The migrations from older file formats. No other code knows about those formats.

Each migration has two functions. `record` builds a current object from a stored record, and is
called on nested records first. `finish` then rearranges the file's top-level contents.
"""

from tightknit.storage.migrations import format_1, format_2

MIGRATIONS = {1: (format_1.record, format_1.finish), 2: (format_2.record, format_2.finish)}
