"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from dumpscope.cli.status import Status

DumpArgument = Annotated[
    str, Argument(metavar="DUMP", help="A directory or a file. With --server, the path, name or id of a dump there.")
]
NodeArgument = Annotated[
    str, Argument(metavar="NODE", help="An operation, module or parameter: its name, scope or a pattern.")
]
ConfigFile = Annotated[
    Path | None, Option("--config", envvar="DUMPSCOPE_CONFIG", metavar="FILE", help="Settings, in TOML or JSON.")
]
Address = Annotated[
    str | None, Option("--server", envvar="DUMPSCOPE_SERVER", metavar="URL", help="Ask this running server.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, in the HTTP API's form.")]
Workers = Annotated[int | None, Option(metavar="N", help="How many threads read files. By default, one for each core.")]
OnError = Annotated[str | None, Option(metavar="report|skip|fail", help="What to do about a file that cannot be read.")]
SourceMap = Annotated[
    list[str] | None, Option(metavar="RECORDED=LOCAL", help="Where a recorded source directory is now. Repeatable.")
]
Io = Annotated[
    list[str] | None,
    Option("--io", metavar="input|output|parameter", help="Only inputs, outputs or parameters. Repeatable."),
]
Roles = Annotated[
    list[str] | None,
    Option("--role", metavar="ROLE", help="Only tensors of this role, such as weight or gradient. Repeatable."),
]
OpTypes = Annotated[
    list[str] | None,
    Option("--op-type", metavar="TYPE", help="Only operations of this type, such as Conv2D. Repeatable."),
]


@dataclass
class Common:
    """The options of every command that reads a dump."""

    iterations: Annotated[
        list[str] | None,
        Option(
            "--iterations",
            "--iteration",
            "-i",
            metavar="LIST",
            help="Only these iterations, such as 2, 100-200 or 0,5-.",
        ),
    ] = None
    ranks: Annotated[
        list[str] | None, Option("--ranks", "--rank", "-r", metavar="LIST", help="Only these ranks, such as 0 or 0-3.")
    ] = None
    nodes: Annotated[
        list[str] | None,
        Option(
            "--node",
            "-n",
            metavar="NODE",
            help="Only this operation, module or parameter; * matches any text. Repeatable.",
        ),
    ] = None
    as_json: Json = False
    server: Address = None
    token: Annotated[str | None, Option(metavar="TEXT", help="The server's token. DUMPSCOPE_TOKEN is safer.")] = None
    config: ConfigFile = None
    on_error: OnError = None
    opaque_dtype: Annotated[
        str | None, Option(metavar="DTYPE", help="The dtype of .npy files that name none, such as bfloat16.")
    ] = None
    workers: Workers = None
    source_map: SourceMap = None


@dataclass
class Rules:
    """The options that say which watchpoints `check` and `watch` apply."""

    conditions: Annotated[
        list[str] | None,
        Option(
            "--condition",
            "-c",
            metavar="NAME[:KEY=VALUE,...]",
            help="A rule, such as too_large:max_gt=1e4. Repeatable.",
        ),
    ] = None
    parameters: Annotated[
        list[str] | None,
        Option("--param", "-p", metavar="KEY=VALUE", help="A parameter of each --condition. Repeatable."),
    ] = None
    io: Io = None
    roles: Roles = None
    op_types: OpTypes = None
    excuse_expected: Annotated[
        bool, Option("--excuse-expected", help="Have each --condition pass over masks and other expected NaN or Inf.")
    ] = False
    files: Annotated[
        list[Path] | None,
        Option("--watchpoints", "-w", metavar="FILE", help="A file of rules, in TOML or JSON. Repeatable."),
    ] = None
    recommended: Annotated[bool, Option("--recommended", help="Apply the recommended rules besides those given.")] = (
        False
    )


def with_groups(command: Callable[..., Status]) -> Callable[..., None]:
    """Expands a command's `Common` and `Rules` parameters into options, and makes its result the exit status."""
    common, *own = inspect.signature(command).parameters.values()
    # A NODE argument takes the place of --node.
    left_out = "nodes" if any(parameter.name == "node" for parameter in own) else None
    groups = {
        group.name: [each for each in inspect.signature(group.annotation).parameters.values() if each.name != left_out]
        for group in (common, *own)
        if group.annotation in (Common, Rules)
    }
    options = [option for parameter in (*own, common) for option in groups.get(parameter.name, [parameter])]

    def spread(**given: Any) -> None:
        for name, members in groups.items():
            given[name] = command.__annotations__[name](**{each.name: given.pop(each.name) for each in members})
        raise Exit(command(**given))

    spread.__name__, spread.__doc__ = command.__name__, command.__doc__
    spread.__annotations__ = {option.name: option.annotation for option in options}
    vars(spread)["__signature__"] = inspect.Signature(options)
    return spread
