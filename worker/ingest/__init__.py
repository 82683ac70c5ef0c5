"""Receiving instances by C-STORE, STOW-RS or retrieval, and registering them."""
