"""Moved to `counterplay.tasks.formats.benchmarks`."""

from counterplay.tasks.formats import benchmarks

read, recognises = benchmarks.read_evalplus, benchmarks.is_evalplus
