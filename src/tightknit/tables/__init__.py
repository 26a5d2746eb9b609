"""The table in memory, and the rules that type its columns."""
