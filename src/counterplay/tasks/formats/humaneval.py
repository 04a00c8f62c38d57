"""Moved to `counterplay.tasks.formats.benchmarks`."""

from counterplay.tasks.formats import benchmarks

read = benchmarks.read_humaneval
