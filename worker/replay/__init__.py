"""Resending results and analysing studies again."""
