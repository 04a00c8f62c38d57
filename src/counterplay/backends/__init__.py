"""The base model and its adapters: sampling and scoring."""
