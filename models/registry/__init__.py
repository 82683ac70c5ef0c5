"""Model bundles: manifests, lookup, validation and installation."""
