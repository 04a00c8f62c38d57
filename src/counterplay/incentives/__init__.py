"""Profiles, which price outcomes, and controllers, which pick profiles."""
