"""Configuration checks, health and operational status."""
