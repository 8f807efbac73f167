"""Mounts that only one process sees."""

import shutil
import subprocess
import tempfile

import pytest


def with_tmpfs(folder, size):
    """The start of a command line. The command that follows finds an empty filesystem of that size at `folder`."""
    script = 'mount -t tmpfs -o "size=$1,mode=700" tmpfs "$2" && shift 2 && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", size, str(folder)]


def _can_mount():
    command = [*with_tmpfs(tempfile.gettempdir(), "1m"), "true"]
    return bool(shutil.which("unshare")) and subprocess.run(command, capture_output=True).returncode == 0


CAN_MOUNT = _can_mount()
needs_mounts = pytest.mark.skipif(not CAN_MOUNT, reason="this user may not make a mount namespace")
