"""One file for each command: its function, and its command line."""
