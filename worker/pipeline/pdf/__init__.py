"""A study's result as a one-page PDF."""
