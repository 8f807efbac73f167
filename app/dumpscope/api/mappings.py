"""The route that reads a mapping file for a client which has only its text, as a browser does."""

from pathlib import Path

from fastapi import APIRouter, Response

from dumpscope.api.query_parameters import as_json
from dumpscope.model.comparison import MappingFile, ParsedMapping
from dumpscope.model.mapping_file import parse_mapping

router = APIRouter(tags=["comparisons"])


@router.post("/comparisons/mapping", response_model=ParsedMapping)
def parse_mapping_file(file: MappingFile) -> Response:
    """Reads a table, or a JSON or TOML object of names, as `dumpscope compare --mapping` does. It stores nothing."""
    return as_json(ParsedMapping(mapping=parse_mapping(Path(file.name), file.text.removeprefix("\ufeff"))))
