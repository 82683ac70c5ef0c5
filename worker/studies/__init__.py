"""State transitions of studies, revisions and deliveries."""
