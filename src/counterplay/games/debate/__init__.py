"""Debate before a frozen judge (arXiv 2608.17776)."""
