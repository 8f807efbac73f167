"""Records the training programs of the tests. Only their own processes import torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def record_all(out, module, *names, plain=False, environment=None, **options):
    """Runs recorder/forking.py."""
    variables = {"OPTIONS": json.dumps(options), "PLAIN": "1" if plain else "", "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {
        "PYTHONPATH": os.pathsep.join(str(HERE / each) for each in ("data", "startup")),
        **(environment or {}),
    }
    command = [sys.executable, HERE / "recorder/forking.py", out, module, *names]
    ran = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr[-3000:]
    (out / "stderr").write_text(ran.stderr)
    return out


def dumps_in(folder, prefix=""):
    return sorted(each for each in folder.glob(f"{prefix}*") if each.is_dir())


def changed_by_recording(folder):
    """The runs whose losses, weights or random state differ from those of the same run with no recorder."""
    recorded = {file.name: file.read_text() for file in folder.glob("*.recorded.*")}
    plain = {file.name.replace(".plain.", ".recorded."): file.read_text() for file in folder.glob("*.plain.*")}
    assert len(plain) >= len(dumps_in(folder)) > 0
    return sorted(name for name in plain if plain[name] != recorded.get(name))


def with_operations(dump, rank=0):
    return sorted(int(file.parent.name) for file in dump.glob(f"rank{rank}/*/ops.safetensors"))


def iterations(api, dump):
    return api.ok("GET", f"/dumps/{api.register(dump)}")["iterations"]
