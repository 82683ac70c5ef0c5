"""Formatting of names, dates and labels for display and search."""
