"""The compiled CPU engine. Python plans each pass as a list of kernel calls for threads to run."""
