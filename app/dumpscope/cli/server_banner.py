"""The lines that tell where a server listens, and how to sign in."""

from typing import TYPE_CHECKING

from dumpscope.cli.terminal import say

if TYPE_CHECKING:
    from dumpscope.server import Server


def announce(server: "Server", token_given: bool) -> None:
    """Prints the address, and a generated token.

    A token that the operator gave is not printed, since a batch job's output is a log.
    """
    lines = [f"Dumpscope is serving at {server.url}"]
    if not token_given:
        lines += [f"Token: {server.token}", f"Sign in: {server.url}/#token={server.token}"]
    say(*lines)
