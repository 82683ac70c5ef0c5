"""The worklist, a reviewer's verdict, and reviewed cases as training data."""
