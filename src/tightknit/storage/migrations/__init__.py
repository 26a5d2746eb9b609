"""The migrations from older file formats, whose names and rules no other code knows.

Each has two functions. `record` makes today's object from a stored record, innermost first, and
`finish` then rearranges the file's contents.
"""

from tightknit.storage.migrations import format_1, format_2

MIGRATIONS = {1: (format_1.record, format_1.finish), 2: (format_2.record, format_2.finish)}
