"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

ConfigFile = Annotated[
    Path | None, Option("--config", envvar="DUMPSCOPE_CONFIG", metavar="FILE", help="Settings, in TOML or JSON.")
]
Json = Annotated[bool, Option("--json", help="Print the API's own documents.")]
Workers = Annotated[int | None, Option(metavar="N", help="Reading threads. By default, the usable cores.")]
OnError = Annotated[str | None, Option(metavar="report|skip|fail", help="What a job does about an unusable file.")]
SourceMap = Annotated[
    list[str] | None, Option(metavar="RECORDED=LOCAL", help="Where a recorded source directory is now. Repeatable.")
]
