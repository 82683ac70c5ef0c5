"""`cavum demo`: the whole round trip, on simulated studies."""
