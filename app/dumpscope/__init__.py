"""Debug neural-network training from its tensor dumps."""
