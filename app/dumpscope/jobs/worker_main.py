"""The program of a worker process: it makes the pickled calls on its standard input, and writes their outcomes."""

import gc
import os
import pickle
import select
import sys
import traceback
from io import BufferedReader
from typing import Any, cast

_IDLE_SECONDS = 60
_NICENESS = 5


def main() -> None:
    """Ends when the server does, or gives its memory back after a time without work."""
    calls, outcomes = cast(BufferedReader, sys.stdin.buffer), sys.stdout.buffer
    sys.stdout = sys.stderr
    os.nice(_NICENESS)  # the server's answers come first
    # Parsing makes millions of objects and no cycles, and collecting meanwhile would double its time.
    gc.disable()
    while select.select([calls], [], [], _IDLE_SECONDS)[0] and calls.peek():
        try:
            outcome: tuple[Any, Exception | None] = pickle.load(calls)(), None
        except Exception as error:
            error.add_note(traceback.format_exc())
            outcome = None, error
        try:
            pickle.dump(outcome, outcomes)
            outcomes.flush()
        except BrokenPipeError:
            break
        del outcome
        gc.collect(0)
    os._exit(0)


if __name__ == "__main__":
    main()
