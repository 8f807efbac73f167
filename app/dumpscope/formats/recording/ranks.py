"""Lists a recording's ranks with their iterations, and says what each lacks."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from dumpscope.errors import Unreadable
from dumpscope.formats.recording.step_files import LIGHT, VERSION, newer_format
from dumpscope.formats.records import Problem
from dumpscope.model.wording import numbered
from dumpscope.storage.files import Files, join, printable

RANK = re.compile(r"rank(0|[1-9][0-9]{0,8})")
PROCESS = re.compile(r"process-([0-9]{1,9})\.json")

_LEFT = re.compile(r"process-([0-9]{1,9})\.(?:ended-([0-9]{1,15})|([a-z]+))")
_ITERATION = re.compile(r"[0-9]{1,15}")
_LIGHT_FILE = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15}))?\.safetensors")
_MOST_PER_FILE = 100
_LARGEST_DESCRIPTION = 1 << 20
_LONGEST_NOTE = 1000
_MOST_NAMED = 1000
# The commands on the hosts of one job write their first iteration within this many seconds of each other.
_MOST_START_DIFFERENCE = 600
_FAILED, _EXCEPTION = "failed", "exception"


class Process(BaseModel):
    """What a process says of itself."""

    version: int
    launch: str = ""
    job: str | None = None
    world_size: int | None = None
    started: float = 0


class RankFolder(NamedTuple):
    """One rank of a recording."""

    number: int
    path: str
    light_files: dict[int, str]
    """By iteration."""
    names: list[str]
    """Of the files in the folder itself."""

    @property
    def ended_before(self) -> int | None:
        """The number after its last iteration, if its last process ended in an orderly way."""
        last = max((int(found[1]) for name in self.names if (found := PROCESS.fullmatch(name))), default=0)
        ends = (found for name in self.names if (found := _LEFT.fullmatch(name)) and found[2])
        return next((int(found[2]) for found in ends if int(found[1]) == last), None)

    @property
    def left_notes(self) -> list[str]:
        return [name for name in self.names if (found := _LEFT.fullmatch(name)) and found[3] not in (None, "json")]


def list_ranks(files: Files, problems: list[Problem]) -> list[RankFolder]:
    found = []
    for path in filter(RANK.fullmatch, _names(files, "", problems)[0]):
        light_files: dict[int, str] = {}
        for name in _names(files, join(path, LIGHT), problems)[1]:
            if span := _LIGHT_FILE.fullmatch(name):
                first, last = int(span[1]), int(span[2] or span[1])
                if last - first < _MOST_PER_FILE:
                    light_files |= dict.fromkeys(range(first, last + 1), f"{path}/{LIGHT}/{name}")
        found.append(RankFolder(int(path[4:]), path, light_files, _names(files, path, problems)[1]))
    return sorted(found)


def _names(files: Files, path: str, problems: list[Problem]) -> tuple[list[str], list[str]]:
    try:
        return files.names(path)
    except Unreadable as error:
        problems.append(Problem.from_error(path or ".", error))
        return [], []


def gaps(files: Files, ranks: list[RankFolder]) -> Iterator[Problem]:
    """A rank that ended in an orderly way lacks nothing because others went on."""
    latest = max((number for rank in ranks for number in rank.light_files), default=0)
    processes: dict[str, Process] = {}
    for rank in ranks:
        try:
            processes[rank.path] = _first_process(files, rank.path)
        except Unreadable as error:
            yield Problem.from_error(join(rank.path, "process-0.json"), error)._replace(step=(None, rank.number))
        yield from _lacking(rank, latest)
        for name in rank.left_notes:
            if name.endswith(_FAILED):
                reason = _text(files, rank, name) or "The recorder failed, most likely on a full disk."
                step = max(rank.light_files, default=-1) + 1, rank.number
                yield Problem(join(rank.path, name), reason.removesuffix("."), step=step)
    yield from _strangers(processes)
    world_size = max((each.world_size or 0 for each in processes.values()), default=0)
    if absent := set(range(min(world_size, len(ranks) + _MOST_NAMED))) - {rank.number for rank in ranks}:
        reason = f"the job had {world_size:,} ranks, and {numbered('rank', absent)} left nothing here; if other hosts "
        yield Problem(".", reason + "wrote to their own disks, copy their folders in", incomplete=True)


def notes(files: Files, is_growing: bool = False) -> list[str]:
    """What the recorder could not see, and whether the run has ended."""
    ranks = list_ranks(files, [])
    found = _unseen(files, ranks)
    failed = any(name.endswith(_FAILED) for rank in ranks for name in rank.left_notes)
    if not failed and not is_growing and any(rank.ended_before is None for rank in ranks):
        found.append("The run is still going, or was killed; the iterations that it finished are here.")
    if any(name.endswith(_EXCEPTION) for rank in ranks for name in rank.left_notes):
        found.append("The run ended with an exception, which its own output shows.")
    return found


def unseen(files: Files) -> list[str]:
    """What the recorder was asked for and could not see, such as the inside of a compiled model."""
    return _unseen(files, list_ranks(files, []))


def _unseen(files: Files, ranks: list[RankFolder]) -> list[str]:
    by_kind = {name.rpartition(".")[2]: (rank, name) for rank in ranks for name in rank.left_notes}
    return list(filter(None, (_text(files, *by_kind[k]) for k in by_kind if k not in (_FAILED, _EXCEPTION))))


def have_ended(files: Files) -> bool:
    found = list_ranks(files, [])
    return bool(found) and all(rank.ended_before is not None for rank in found)


def have_process_group(files: Files) -> bool:
    for path in filter(RANK.fullmatch, _names(files, "", [])[0]):
        with suppress(Unreadable):
            return _first_process(files, path).world_size is not None
    return False


def with_operations(files: Files, rank: int) -> list[int]:
    """The iterations whose operations are kept."""
    return sorted(int(name) for name in _names(files, f"rank{rank}", [])[0] if _ITERATION.fullmatch(name))


def _lacking(rank: RankFolder, latest: int) -> Iterator[Problem]:
    end = latest + 1 if rank.ended_before is None else rank.ended_before
    if sum(number < end for number in rank.light_files) < end:
        looked_at = range(min(end, len(rank.light_files) + _MOST_NAMED))
        missing = [number for number in looked_at if number not in rank.light_files]
        reason = f"it lacks {numbered('iteration', missing)}; the rank was killed before them, or files were not copied"
        yield Problem(rank.path, reason, incomplete=True, step=(missing[0], rank.number))


def _first_process(files: Files, path: str) -> Process:
    try:
        process = Process.model_validate_json(files.read(join(path, "process-0.json"), _LARGEST_DESCRIPTION))
    except ValidationError:
        raise Unreadable("it is damaged; copy it again") from None
    if process.version > VERSION:
        raise newer_format()
    return process


def _strangers(processes: dict[str, Process]) -> Iterator[Problem]:
    for first_path, first in list(processes.items())[:1]:
        for path, other in processes.items():
            together = (
                other.job and other.job == first.job and abs(other.started - first.started) < _MOST_START_DIFFERENCE
            )
            if other.launch != first.launch and not together:
                yield Problem(path, f"it is from another run than {first_path}; keep each run in its own directory")


def _text(files: Files, rank: RankFolder, name: str) -> str:
    try:
        return printable(files.read_at(join(rank.path, name), 0, _LONGEST_NOTE).decode(errors="replace"))
    except Unreadable:
        return ""
