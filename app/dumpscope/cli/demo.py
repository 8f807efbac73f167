"""Unpacks and examines the demo's two real MindSpore dumps, one healthy and one with a planted fault."""

import shlex
import socket
import tarfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from dumpscope.cli import diagnosis_report
from dumpscope.cli.check_report import print_hit
from dumpscope.cli.server_banner import announce
from dumpscope.cli.terminal import draw, say, styled
from dumpscope.client import Client
from dumpscope.client.temporary_folders import remove_abandoned, temporary_folder
from dumpscope.model.wording import counted
from dumpscope.server import Server, serve
from dumpscope.settings import Settings

_HITS_SHOWN = 3


def unpack(folder: Path) -> None:
    with (files(__package__) / "demo.tar.xz").open("rb") as packed, tarfile.open(fileobj=packed) as archive:
        archive.extraction_filter = lambda member, _: member  # the archive is our own
        archive.extractall(folder)


def run(flags: dict[str, Any]) -> None:
    remove_abandoned()
    with temporary_folder() as scratch:
        root = Path(scratch, "dumps")
        unpack(root)
        own = {"roots": [root], "state": Path(scratch, "state"), "log_level": "warning", "log_format": "text"}
        settings = Settings.load(None, flags | own | {"follow": False})
        if "port" not in settings.model_fields_set and _is_taken(settings.host, settings.port):
            settings.port = 0
        serve(settings, lambda server: _tour(server, root, token_given=settings.token is not None))


def _is_taken(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return True
    return False


def _tour(server: Server, root: Path, token_given: bool) -> None:
    announce(server, token_given)
    say("Ctrl-C ends it.", "")
    with Client(server) as client:
        healthy, faulty = (client.open(root / name) for name in ("ms20-conv-healthy", "ms20-conv-fault"))
        for dump in healthy, faulty:
            dump.add_recommended()
            job = dump.check().wait()
            hits = job.hits().all()
            found = f"{counted(len(hits), 'hit')} in {counted(job.coverage.checked, 'tensor')}"
            if hits:
                found += ", first:"
            styled((dump.name, "bold"), f" (dump {dump.id}): {found}")
            for hit in hits[:_HITS_SHOWN]:
                print_hit(client, hit, "  ")
        diagnosis = faulty.diagnose().wait()
        if token_given:
            header = '"Authorization: Bearer $DUMPSCOPE_TOKEN"'
        else:
            header = shlex.quote(f"Authorization: Bearer {server.token}")
        tensor = f"tensors/{hits[0].tensor.id}"
        paths = ["dumps", f"jobs/{job.id}/hits?limit=3", f"{tensor}/data?format=text", f"jobs/{diagnosis.id}"]
        commands = [f"  curl -H {header} {shlex.quote(f'{server.url}/api/v1/{path}')}" for path in paths]
        commands.append(f"  curl -H {header} {shlex.quote(f'{server.url}/api/v1/{tensor}/data')} -o tensor.npy")
        say("", "Try, in another terminal:", *commands, "")
        draw(diagnosis_report.render(diagnosis.diagnosis, diagnosis.coverage))
