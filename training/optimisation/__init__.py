"""The training loop, its optimisers, losses and batch loader."""
