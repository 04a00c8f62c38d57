"""Confined execution. Knows nothing of tasks."""
