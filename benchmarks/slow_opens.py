"""Adds a cluster filesystem's latency to each open of a tensor file or folder, and to each listing.

`python -m benchmarks.slow_opens PYTHON -m MODULE ARGUMENTS` runs a module that way.
"""

import runpy
import sys
import time
from typing import Any

LATENCY_SECONDS = 0.002


def slow_down() -> None:
    """For the rest of this process."""

    def wait(event: str, arguments: tuple[Any, ...]) -> None:
        # `os.open` gives no mode.
        if event == "os.scandir" or (event == "open" and (arguments[1] is None or str(arguments[0]).endswith(".npy"))):
            time.sleep(LATENCY_SECONDS)

    sys.addaudithook(wait)


if __name__ == "__main__":
    sys.argv = sys.argv[3:]
    slow_down()
    runpy.run_module(sys.argv[0], run_name="__main__")
