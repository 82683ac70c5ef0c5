"""Samplers, which convert cases to training samples."""
