"""Where a node came from: its stack, source lines and neighbours."""
