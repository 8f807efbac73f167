"""Serves the dashboard."""

from fastapi import FastAPI


def install(app: FastAPI) -> None:
    """Adds `/`, `/docs` and `/static/`, the paths that need no token."""
