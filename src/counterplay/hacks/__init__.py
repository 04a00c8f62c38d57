"""What passes a reward without solving its task, and what already has."""
