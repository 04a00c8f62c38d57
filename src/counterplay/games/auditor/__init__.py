"""The solver and auditor game (arXiv 2605.01643)."""
