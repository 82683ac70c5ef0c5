"""The processes of `cavum serve`."""
