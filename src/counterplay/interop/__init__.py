"""Plug-ins for other trainers: TRL, verl and verifiers."""
