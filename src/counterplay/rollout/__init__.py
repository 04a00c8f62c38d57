"""Schedulers, which play many episodes at once."""
