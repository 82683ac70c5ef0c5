"""Erasing a patient or a study: rows, files, mentions in other rows, and the bytes in free pages."""
