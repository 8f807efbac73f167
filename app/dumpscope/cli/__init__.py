"""The `dumpscope` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import ctypes
import gc
import io
import os
import resource
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

import typer

from dumpscope.cli import commands, serve
from dumpscope.cli.options import with_groups
from dumpscope.cli.status import RunAgain, Status
from dumpscope.cli.terminal import warn
from dumpscope.errors import DumpscopeError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

app = typer.Typer(
    name="dumpscope",
    help="Debug neural-network training from its tensor dumps.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"dumpscope {version('dumpscope')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


app.command(context_settings={"allow_interspersed_args": False})(commands.record)
for command in (
    commands.check,
    commands.diagnose,
    commands.compare,
    commands.watch,
    commands.ls,
    commands.stats,
    commands.show,
    commands.get,
):
    app.command()(with_groups(command))
for plain_command in serve.serve, serve.demo, serve.config:
    app.command()(plain_command)


def run(arguments: Sequence[str], may_repeat: bool = True) -> int:
    """Runs one command line, and returns its exit status.

    Failures are caught here, because Python and Typer would end them with 1, which is `FOUND`.
    """
    try:
        typer.main.get_command(app).main(list(arguments), "dumpscope")
    except SystemExit as end:
        if isinstance(end.__context__, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return Status.BROKEN_PIPE
        return int(end.code or 0)
    except RunAgain:
        return run(arguments, may_repeat=False) if may_repeat else Status.ERROR
    except DumpscopeError as error:
        warn(f"Error: {error}")
    except Exception:
        traceback.print_exc()
    return Status.ERROR


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Frequent collections slow the loading of the libraries, and then the jobs, and find next to nothing.
    gc.set_threshold(50_000)
    # Otherwise glibc raises its thresholds as it goes, and each thread keeps the arrays that it has freed.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 3 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 12 << 20)
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # Each worker keeps dozens of folders open, which on a large machine passes the usual soft limit.
    with suppress(ValueError):  # macOS refuses its own hard limit
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    status = run(sys.argv[1:])
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(status)
