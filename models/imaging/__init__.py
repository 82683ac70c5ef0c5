"""Geometry, contours, crops and shape models."""
