"""Routes of nodes."""

from fastapi import APIRouter

router = APIRouter(tags=["nodes"])
