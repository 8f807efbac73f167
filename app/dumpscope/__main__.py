"""Runs the `dumpscope` command for `python -m dumpscope`."""

from dumpscope.cli import main

main()
