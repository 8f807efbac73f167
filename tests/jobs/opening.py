"""Sees which tensor files this process opens, through Python's audit hook."""

import sys
from contextlib import contextmanager
from pathlib import PurePath

_listeners = []


def _hook(event, arguments):
    if event == "open" and _listeners and str(arguments[0]).endswith((".npy", ".pb", ".ir")):
        for listener in _listeners:
            listener(PurePath(arguments[0]).name)


sys.addaudithook(_hook)


@contextmanager
def on_open(listener):
    """The listener runs on the opening thread, so it can also hang there, as a dead mount would."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def opened_files():
    names = []
    with on_open(names.append):
        yield names
