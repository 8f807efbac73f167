"""The route that reads a mapping file for a client which has only its text, as a browser does."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from dumpscope.api.query_parameters import as_json
from dumpscope.model.base import Record, Request, Text
from dumpscope.model.mapping_file import parse_mapping

router = APIRouter(tags=["comparisons"])

_LONGEST_TEXT = 8_000_000


class MappingFile(Request):
    """A mapping file's contents."""

    name: Text
    """Its suffix tells the format. Nothing is read from the disk."""
    text: Annotated[str, Field(max_length=_LONGEST_TEXT)]


class ParsedMapping(Record):
    """What a comparison takes as its `mapping`."""

    mapping: dict[str, str]


@router.post("/comparisons/mapping", response_model=ParsedMapping)
def parse_mapping_file(file: MappingFile) -> Response:
    """Reads a table, or a JSON or TOML object of names, as `dumpscope compare --mapping` does. It stores nothing."""
    return as_json(ParsedMapping(mapping=parse_mapping(Path(file.name), file.text.removeprefix("\ufeff"))))
