"""The update and the loop. Names no game."""
