"""The HTTP API. The console makes its changes through it too."""
