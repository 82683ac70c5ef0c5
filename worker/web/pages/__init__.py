"""The console's pages. They are read-only: their forms are submitted to the API."""
