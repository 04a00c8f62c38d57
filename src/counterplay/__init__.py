"""Train a language model against a counter-player."""
