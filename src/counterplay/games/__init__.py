"""Episodes, the runner that plays them, and each game."""
