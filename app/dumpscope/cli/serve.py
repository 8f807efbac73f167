"""The commands about a server: `serve`, `demo` and `config`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dumpscope.cli import terminal
from dumpscope.cli.options import Address, ConfigFile, Json, OnError, SourceMap, Workers
from dumpscope.cli.server_banner import announce
from dumpscope.cli.terminal import say, warn
from dumpscope.errors import DumpscopeError, Invalid

if TYPE_CHECKING:
    from dumpscope.server import Server

Host = Annotated[str | None, Option(metavar="ADDRESS", help="The address to listen on. By default, 127.0.0.1.")]
Port = Annotated[int | None, Option(metavar="N", help="The port to listen on. By default, 8000; 0 picks a free one.")]


def serve(
    roots: Annotated[
        list[Path] | None, Argument(metavar="ROOT...", help="Directories that hold dumps, or are dumps.")
    ] = None,
    host: Host = None,
    port: Port = None,
    state: Annotated[Path | None, Option(metavar="DIR", help="Where to keep the server's database and token.")] = None,
    config: ConfigFile = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, Option(metavar="URL", help="A Dask scheduler, whose workers then read the files.")
    ] = None,
    follow: Annotated[bool | None, Option(help="Follow the dumps as they grow, and look for new ones.")] = None,
    debug: Annotated[bool | None, Option(help="Run all jobs in order, on one thread.")] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="A PEM certificate chain, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    root_path: Annotated[str | None, Option(metavar="PREFIX", help="The path prefix that a proxy adds.")] = None,
    allowed_hosts: Annotated[
        list[str] | None, Option("--allowed-host", metavar="NAME", help="Another name for this server. Repeatable.")
    ] = None,
    cors_origins: Annotated[
        list[str] | None, Option("--cors-origin", metavar="URL", help="A site that may call the API. Repeatable.")
    ] = None,
    on_error: OnError = None,
    source_map: SourceMap = None,
    log_level: Annotated[
        str | None, Option(metavar="debug|info|warning|error", help="How much to log. By default, info.")
    ] = None,
    log_format: Annotated[str | None, Option(metavar="json|text", help="The log's format. By default, json.")] = None,
) -> None:
    """Serve the dumps under some directories over HTTP.

    The token comes from DUMPSCOPE_TOKEN or the settings file. Without one, a token is generated and printed.
    """
    flags = {name: value for name, value in locals().items() if name != "config" and value != []}

    from dumpscope import server
    from dumpscope.settings import Settings

    settings = Settings.load(config, flags)
    if not settings.roots:
        raise Invalid("Nothing to serve. Name a directory: dumpscope serve ROOT.")

    def on_ready(running: "Server") -> None:
        announce(running, token_given=settings.token is not None)
        _warn_of_roots_without_dumps(running)

    server.serve(settings, on_ready)


def _warn_of_roots_without_dumps(server: "Server") -> None:
    from dumpscope.formats.detection import discover, locate
    from dumpscope.storage.confinement import Place

    roots = tuple(map(str, server.settings.roots))
    for place in (Place(roots, root) for root in roots):
        try:
            if not discover(place):
                locate(place)
        except DumpscopeError as error:
            yet = " yet" if server.settings.follow else ""
            warn(f"No dump to serve{yet}: {error}")


def demo(host: Host = None, port: Port = None) -> None:
    """Serve two sample dumps, and find the fault in one."""
    from dumpscope.cli.demo import run

    run({"host": host, "port": port})


def config(file: ConfigFile = None, server: Address = None, as_json: Json = False) -> None:
    """Print every effective setting, and where it came from."""
    from dumpscope.settings import Settings

    settings = Settings.load(file)
    effective = settings.config()
    if server:
        from dumpscope.cli.dump_access import remote_client

        with remote_client(server, settings) as client:
            effective = client.config()
    if as_json:
        return say(terminal.as_json(effective))
    values = {name: f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in effective.settings.items()}
    return say(*(f"{line:<44}  # {effective.origins[name]}" for name, line in values.items()))
