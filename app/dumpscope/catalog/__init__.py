"""The SQLite catalog: its schema, its one writer, and the queries that several features share."""
