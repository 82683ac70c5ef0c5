"""The networks. Each maps (batch, 1, rows, columns) to logits: one map per structure, and class scores."""
