"""The run folder, and metrics with their intervals."""
