"""The vocabulary that games and the trainer share."""
