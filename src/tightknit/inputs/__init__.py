"""Reading the X and y that users give, in memory or in files, as tables and rows."""
