"""Writes finished iterations, and what the recorder has to say about itself."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .blocks import Encoder
from .options import Options, RunStopped
from .rank_folder import Rank, RankFolder, last_iteration
from .records import Iteration
from .retention import Retention
from .sources import keep_lines
from .stacks import Stacks

# A launcher kills the other ranks as soon as one ends, so that one lets them finish the iteration first.
_SECONDS_FOR_OTHER_RANKS = 10
_NOTES = {
    "compiled": "torch.compile hides operations and the modules inside it, so from its first call on only the light "
    "record of the rest was kept. To see them, record with TORCHDYNAMO_DISABLE=1.",
    "size": "An iteration had too many operations, so only its light record was kept. Try fewer accumulated passes.",
    "exception": "The run ended with an exception.",
    "subclass": "The values of a {} could not be read, so such tensors have no statistics.",
}


class Writer:
    """It makes no file until the first iteration, so a process that never runs a model leaves nothing."""

    def __init__(self, options: Options, stacks: Stacks, initial_flaw: Callable[[str], str]) -> None:
        self.next_iteration: int | None = None
        self._options = options
        self._top = Path(options.directory)
        self._encoder = Encoder(stacks, initial_flaw)
        self._retention = Retention(options, initial_flaw)
        self._rank = Rank(0, None)
        self._claimed: RankFolder | None = None
        self._notes: dict[str, str] = {}
        self._frames_kept = 0

    def note_rank(self) -> None:
        """While the process group exists."""
        if self._rank.world_size is None and not self._claimed:
            self._rank = Rank.now()

    def spool_folder(self) -> str:
        self._top.mkdir(parents=True, exist_ok=True)
        return str(self._top)

    def write(self, iteration: Iteration) -> None:
        folder = self._folder()
        number = folder.first if self.next_iteration is None else self.next_iteration
        self._retention.look()
        self._retention.note(number, iteration)
        if iteration.has_operations and self._options.wants_operations(number, number):
            folder.add_operations(number, self._encoder.encode(number, iteration, True))
        folder.add_light(number, self._encoder.encode(number, iteration, False))
        self.next_iteration = number + 1
        if len(self._encoder.frames) > self._frames_kept:
            self._frames_kept = len(self._encoder.frames)
            keep_lines(self._top, self._encoder.frames)
        self._drop_spare(folder, is_end=False)

    def start_over(self) -> None:
        """Drops what was written, unless it holds a fault."""
        if self._claimed and not self._retention.was_flawed:
            self._claimed.drop_iterations()
            self.next_iteration = self._claimed.first

    def stop_if_due(self) -> RunStopped | None:
        last = self._retention.stop_after
        if last is None or (self.next_iteration or 0) <= last:
            return None
        self.close()
        others = [self._top / f"rank{number}" for number in range(self._rank.world_size or 0)]
        deadline = time.monotonic() + _SECONDS_FOR_OTHER_RANKS
        while (
            others := [e for e in others if e.exists() and last_iteration(e) < last]
        ) and time.monotonic() < deadline:
            time.sleep(0.05)
        return RunStopped(f"dumpscope: stopped the run, since a weight is NaN or Inf after iteration {last}.")

    def close(self) -> None:
        if self._claimed and self.next_iteration is not None and "failed" not in self._notes:
            self._retention.look()
            self._drop_spare(self._claimed, is_end=True)
            keep_lines(self._top, self._encoder.frames)
            self._claimed.leave(f"ended-{self.next_iteration}")

    def note(self, kind: str, *subjects: str) -> None:
        self._say(kind, _NOTES[kind].format(*subjects))

    def fail(self, error: Exception, goes_on: bool) -> None:
        place = traceback.extract_tb(error.__traceback__)[-1:]
        where = "".join(f" at {Path(each.filename).name}:{each.lineno}" for each in place)
        reason = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}{where}: {str(error)[:200]}"
        outcome = "only the light record is kept" if goes_on else "nothing is recorded"
        with suppress(OSError):
            self._folder()
        self._say("degraded" if goes_on else "failed", f"The recorder failed ({reason}), so from then on {outcome}.")

    def _say(self, kind: str, text: str) -> None:
        if kind not in self._notes:
            self._notes[kind] = text
            with suppress(OSError):
                if kind in ("failed", "degraded", "subclass"):
                    print(f"dumpscope: {text} Training goes on.", file=sys.stderr)
            with suppress(OSError):
                if self._claimed:
                    self._claimed.leave(kind, text)

    def _folder(self) -> RankFolder:
        if self._claimed is None:
            self.note_rank()
            self._claimed = RankFolder(self._options, self._rank)
            for kind, text in self._notes.items():
                self._claimed.leave(kind, text)
        return self._claimed

    def _drop_spare(self, folder: RankFolder, is_end: bool) -> None:
        latest = (self.next_iteration or 0) - 1
        for number in self._retention.spare(folder.with_operations, folder.first, latest, is_end):
            folder.drop_operations(number)
