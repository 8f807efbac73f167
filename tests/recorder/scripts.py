"""The scripts in the folder $SCRIPTS, unedited, each with its mistake and without."""

import os
import runpy
import sys
from functools import partial
from pathlib import Path

import torch

# With or without the recorder, gloo can deadlock when DDP's end frees the group just after a collective.
torch.distributed.destroy_process_group = lambda: None


def run(script, arguments, marked):
    sys.argv[:] = [str(script), *arguments]
    marked(runpy.run_path(str(script), run_name="__main__"))


RUNS = {
    f"{kind}-{script.stem}": partial(run, script, arguments)
    for script in sorted(Path(os.environ["SCRIPTS"]).glob("*.py"))
    for kind, arguments in (("faulty", []), ("healthy", ["--healthy"]))
}
