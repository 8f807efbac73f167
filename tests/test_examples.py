"""Runs the examples of README.md and docs/**.

What runs, page by page (first the commands, then the Python):

- every ```python block. A page's blocks share one namespace, and `await` works at the top level, as in a notebook.
  An ```output block that follows shows what it prints;
- every line of a ```console block that starts with `$ `, in bash, with `\\` continuing it. The lines below it show
  what it prints. A page's lines share one shell, so variables carry over.
- A block whose info string goes on with a name (```toml checks.toml, ```python train.py) is saved as that file, and
  not run: use it for a script that needs a framework.

```sh blocks are not run: use them for installing, serving, and whatever does not end by itself.

An example fails on an exception, on any failing `curl`, and on an exit status other than 0, unless its line ends in
`# exits 1` or the like. Output that is shown must be what is printed, with `...` for any text.

What an example may use:

- the working directory, a scratch one, holds each sample that the page names (`ms20-conv-fault`,
  `hard-cases/probe-growth`, `conformance/dump`, ...);
- `$URL` and `$TOKEN` (in Python, `URL` and `TOKEN`) are a server of the page's own. DUMPSCOPE_TOKEN is set too. Its
  root is that directory, so a sample's name is a path that it accepts. It has indexed `ms20-conv-fault`,
  `ms20-conv-healthy` and `ms20-conv-2rank-fault` as dumps 1, 2 and 3, in jobs 1 to 3, and done nothing else.
"""

import ast
import asyncio
import inspect
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from tests.serving import serving

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```(\w+) *([\w.-]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
BETWEEN_COMMANDS = "\n<next command>\n"
REGISTERED = ("ms20-conv-fault", "ms20-conv-healthy", "ms20-conv-2rank-fault")
# Within a pipe, or behind `-s`, a failed request would go unnoticed.
PRELUDE = """
set -o pipefail
curl() { command curl --noproxy '*' --fail-with-body --show-error "$@" || { touch "$FAILED"; return 2; }; }
ensure() { [ "$1" = "$2" ] && [ ! -e "$FAILED" ] || { echo "status $1" >&2; exit 1; }; }
"""


def blocks(page):
    for indent, language, name, text in BLOCK.findall(page.read_text()):
        yield language, name, re.sub(f"(?m)^{indent}", "", text)


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if any(language in ("python", "console") for language, _, _ in blocks(page))
]


def ensure_shown(shown, printed, example):
    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
    assert not shown or re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{example}\nprinted:\n{printed[:3000]}"


def run_commands(commands, environment):
    """Takes each command with the output that is shown for it."""
    script = PRELUDE
    for command, _ in commands:
        expected = re.search(r"# exits (\d+)$", command)
        script += f"echo {shlex.quote('$ ' + command)} >&2\n{{ {command}\n}} 2>&1\n"
        script += f"ensure $? {expected[1] if expected else 0}\nprintf {shlex.quote(BETWEEN_COMMANDS)}\n"
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, timeout=300, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-2000:]
    assert "Traceback" not in done.stdout, done.stdout
    for (command, shown), printed in zip(commands, done.stdout.split(BETWEEN_COMMANDS), strict=False):
        ensure_shown(shown, printed, command)


def run_python(code, shown, page, namespace):
    compiled = compile(code, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with redirect_stdout(io.StringIO()) as printed:
        if inspect.iscoroutine(result := eval(compiled, namespace)):
            # On a thread, since a browser test may have left this one's event loop running.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, result).result()
    assert shown or not printed.getvalue(), f"{code}\nprinted, and shows no output:\n{printed.getvalue()[:3000]}"
    ensure_shown(shown, printed.getvalue(), code)


@pytest.mark.parametrize("page", PAGES, ids=[str(page.relative_to(ROOT)) for page in PAGES])
def test_the_examples_run(page, samples, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    for sample in filter(Path.is_dir, samples.iterdir()):
        if sample.name in REGISTERED or re.search(rf"{re.escape(sample.name)}[/\"' \n]", page.read_text()):
            shutil.copytree(sample, scratch / sample.name)
    monkeypatch.chdir(scratch)
    with serving([scratch], tmp_path / "state") as api:
        for name in REGISTERED:
            api.register(scratch / name)
        monkeypatch.setenv("DUMPSCOPE_TOKEN", api.token)
        namespace, commands, programs = {"URL": api.url, "TOKEN": api.token}, [], []
        environment = os.environ | namespace
        environment |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        environment |= {name: str(tmp_path / name) for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "FAILED")}
        for language, name, text in blocks(page):
            if name:
                (scratch / name).write_text(text)
            elif language == "python":
                programs.append([text, ""])
            elif language == "output":
                programs[-1][1] = text
            elif language == "console":
                commands += COMMAND.findall(text)
        run_commands(commands, environment)
        for program, shown in programs:
            run_python(program, shown, page, namespace)


@pytest.mark.parametrize(
    ("command", "shown", "complaint"),
    [
        ("dumpscope nothing", "", "status 2"),
        ("dumpscope diagnose $SAMPLES/ms20-conv-healthy  # exits 1", "", "status 0"),
        ("dumpscope diagnose $SAMPLES/ms20-conv-fault  # exits 1", "...train.py:24\n...", "printed"),
        ("curl -s $URL/api/v1/dumps | cat", "", "status"),
    ],
)
def test_a_broken_example_fails(command, shown, complaint, api, samples, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {"PATH": path, "URL": api.url, "FAILED": str(tmp_path / "failed"), "SAMPLES": str(samples)}
    with pytest.raises(AssertionError, match=complaint):
        run_commands([(command, shown)], environment | {"XDG_CACHE_HOME": str(tmp_path)})
