"""Delivery of results to archives and message receivers."""
