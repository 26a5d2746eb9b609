"""What any part may need from the process: threads, signals, files, memory and messages."""
