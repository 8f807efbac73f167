"""Routes of comparisons."""

from fastapi import APIRouter

router = APIRouter(tags=["comparisons"])
