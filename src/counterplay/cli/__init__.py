"""Thin commands over the api package."""
