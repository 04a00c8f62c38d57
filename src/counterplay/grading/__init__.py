"""Extraction from replies, and verdicts on code, asserts and math."""
