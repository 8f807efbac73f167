"""The SQLite catalog: the only state, and the only SQL."""
