"""The tasks: what each segments and measures."""
