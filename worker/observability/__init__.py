"""Logs, metrics and health. None of them holds patient details."""
