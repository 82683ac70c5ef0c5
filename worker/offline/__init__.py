"""`cavum analyze`: files in, result objects and JSON out, with no service."""
