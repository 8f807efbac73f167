"""The `record` command: runs a training command under the recorder, and diagnoses what it recorded."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import as_file, files
from pathlib import Path
from threading import Event

from dumpscope.cli import diagnose
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import say, warn
from dumpscope.errors import DumpscopeError, Invalid
from dumpscope.recorder.options import Options, stopped_at

_SHELL_STATUS_OF_SIGNAL = 128
_NOTHING_RECORDED = (
    "Nothing was recorded: no process called a torch module, a backward pass or an optimizer.",
    "If the command did train, its Python may not have loaded the recorder:",
    "  - python -I, -E and -S ignore PYTHONPATH, and a script may set it without keeping what it held;",
    "  - a container or another host must be given PYTHONPATH, and must see the directory of the recording;",
    "  - sbatch and the like return before the job starts, so put `dumpscope record` inside the job's script.",
)


def new_directory() -> Path:
    """One for each run, so that none overwrites another."""
    name = time.strftime("%Y%m%d-%H%M%S")
    candidates = (Path("recordings", f"{name}-{number}" if number > 1 else name) for number in range(1, 1000))
    return next(each for each in candidates if not each.exists())


def record(command: Sequence[str], options: Options, silence: Sequence[str], as_json: bool) -> int:
    if not shutil.which(command[0]):
        advice = f" Run it as: python {command[0]}" if command[0].endswith(".py") else " Check its spelling, and PATH."
        raise Invalid(f"There is no program {command[0]!r}.{advice}")
    directory = Path(options.directory)
    status, is_interrupted = _run(command, _install(options), as_json)
    # The recorder stops a run by making it fail.
    own_failure = status if stopped_at(directory) is None else 0
    if not any(directory.glob("rank*/process-*.json")):
        warn(*(["The command failed before anything was recorded."] if status else _NOTHING_RECORDED))
        _remove_copy(options)
        return status or Status.ERROR
    warn("", f"Recorded in {_shown(directory)}")
    if own_failure:
        warn("The command was interrupted." if is_interrupted else f"The command failed with status {status}.")
    if options.steps and not any(directory.glob("rank*/*/ops.safetensors")):
        warn("No operation was recorded, since the run did not reach the iterations of --steps.")
    try:
        verdict, diagnosis = diagnose.diagnose(Common(as_json=as_json), str(directory), [], silence)
    except DumpscopeError as error:
        warn(f"Error: {error}")
        return own_failure or Status.ERROR
    if diagnosis.origin and diagnosis.origin.light:
        compiled = any(directory.glob("rank*/process-*.compiled"))
        last = diagnosis.origin.iteration or 0
        # A trainer may fetch each batch an iteration ahead.
        steps = f"{last - 1}-{last}" if last and diagnosis.origin.kind == "input" else str(last)
        again = shlex.join(["dumpscope", "record", "--steps", steps, "--", *command])
        (warn if as_json else say)(
            "", "To record that iteration in full:", f"  {'TORCHDYNAMO_DISABLE=1 ' * compiled}{again}"
        )
    if own_failure and is_interrupted:
        return verdict or _SHELL_STATUS_OF_SIGNAL + signal.SIGINT
    return own_failure or verdict


def _shown(directory: Path) -> str:
    return str(directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory)


def _copy_of(options: Options) -> Path:
    return Path(options.directory, ".recorder", options.launch)


def _install(options: Options) -> Path:
    """Copies the recorder to where a job's other hosts see it. The folder offers no name that a program imports."""
    folder = _copy_of(options)
    if os.pathsep in str(folder):
        raise Invalid(f"PYTHONPATH cannot hold a path with {os.pathsep!r} in it. Give another directory with -o.")
    try:
        with as_file(files("dumpscope.recorder")) as source:
            package = folder / "_dumpscope_recorder"
            package.mkdir(parents=True)
            for file in source.glob("*.py"):
                shutil.copyfile(file, folder / "sitecustomize.py" if file.stem == "startup" else package / file.name)
        (folder / "options.json").write_text(json.dumps(options._asdict()))
    except OSError as error:
        raise Invalid(
            f"Cannot write to {options.directory}: {error.strerror}. Give another directory with -o."
        ) from None
    return folder


def _remove_copy(options: Options) -> None:
    """With the folders that held only it."""
    shutil.rmtree(_copy_of(options), ignore_errors=True)
    with suppress(OSError):
        _copy_of(options).parent.rmdir()
        Path(options.directory).rmdir()


def _run(command: Sequence[str], recorder: Path, as_json: bool) -> tuple[int, bool]:
    """Gives its status, and whether Ctrl-C was pressed, which a terminal sends it too. Other signals are passed on."""
    path = os.pathsep.join(filter(None, [str(recorder), os.environ.get("PYTHONPATH")]))
    try:
        process = subprocess.Popen(
            command, env=os.environ | {"PYTHONPATH": path}, stdout=sys.stderr if as_json else None
        )
    except OSError as error:
        raise Invalid(f"Cannot run {command[0]!r}: {error.strerror}.") from None
    passed_on = signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
    before = {each: signal.signal(each, lambda number, _: process.send_signal(number)) for each in passed_on}
    interrupted = Event()
    before[signal.SIGINT] = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        status = process.wait()
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    return status if status >= 0 else _SHELL_STATUS_OF_SIGNAL - status, interrupted.is_set()
