"""Reproduction of each paper's comparison of networks on the user's data."""
