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
def on_first_open(word, change):
    """Calls `change` just before a file with this word in its name is first opened."""
    waiting = [change]

    def listen(name):
        while word in name and waiting:
            waiting.pop()()

    with on_open(listen):
        yield
    assert not waiting


@contextmanager
def opened_files():
    names = []
    with on_open(names.append):
        yield names
