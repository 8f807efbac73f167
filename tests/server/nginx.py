"""Real nginx, configured by the recipe that operators copy."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

NGINX = shutil.which("nginx", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
_MANUAL = Path(__file__).parents[2] / "docs/operations.md"


@contextmanager
def proxying(upstream, folder):
    """Yields the proxy's address. An `upstream` that ends in a slash makes nginx strip the prefix."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (recipe,) = re.findall(r"```nginx\n(.*?)```", _MANUAL.read_text(), re.DOTALL)
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {temporary}\n"
        f"server {{ listen 127.0.0.1:{port};\n{recipe.replace('http://127.0.0.1:8000', upstream)} }} }}"
    )
    process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        while not (folder / "nginx.pid").exists():
            assert process.poll() is None, "nginx did not start"
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
