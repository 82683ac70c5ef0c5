"""Evaluation of a bundle through the entry point that serving uses."""
