"""The compiled engine. Python plans each pass as a list of kernel calls, and threads run it."""
