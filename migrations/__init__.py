"""Alembic migrations of the catalog, applied when a server starts."""
