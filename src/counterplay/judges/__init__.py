"""Every kind of judge: a server, a local language model, a reward model, and a user's own function."""
