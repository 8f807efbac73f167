"""The `DbgServices` class. It keeps a script's watchpoints in memory, and reads the dump through a server."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self, TypeVar

from dumpscope.client import Client
from dumpscope.dbg_services import tensor_reads, watchpoint_checks
from dumpscope.dbg_services.arguments import iteration_number, list_of, typed, unsigned
from dumpscope.dbg_services.dump_net import DumpNet
from dumpscope.dbg_services.node_filters import read_node_list
from dumpscope.dbg_services.records import (
    Parameter,
    TensorBaseData,
    TensorData,
    TensorInfo,
    TensorStatData,
    WatchpointHit,
)
from dumpscope.dbg_services.thresholds import Thresholds
from dumpscope.dbg_services.watchpoint_checks import ScriptWatchpoint
from dumpscope.errors import DumpscopeError, Invalid
from dumpscope.model.jobs import Job
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.model.wording import numbered

Answer = TypeVar("Answer")

_IDLE = -1.0
# Earlier iterations that may have been half written when they were indexed.
_RECENT = 4
_LARGEST_ID = 2**31 - 1


def get_version() -> str:
    """The MindSpore release whose interface this is. Callers such as MindInsight refuse any other major version."""
    return "2.0.0"


class DbgLogger:
    """Prints what it is called with while `verbose` is set."""

    def __init__(self) -> None:
        self.verbose = False

    def __call__(self, *logs: object) -> None:
        if self.verbose:
            print(*logs)


#: Setting its `verbose` traces every instance.
log = DbgLogger()


@cache
def _client(server: str | None, token: str | None, process: int) -> Client:
    """Instances share their connections, so that hundreds of them hold no more sockets than one."""
    return Client(server, token)


@contextmanager
def _mindspore_errors() -> Iterator[None]:
    try:
        yield
    except DumpscopeError as error:
        kind = ValueError if isinstance(error, Invalid) else RuntimeError
        raise kind(error.detail) from error


def _warn_unless_dumped(iteration: int, dumped: list[int]) -> None:
    """The original returns no hit for such an iteration, which alone would read as an all-clear."""
    if iteration not in dumped:
        held = numbered("iteration", dumped) if dumped else "no iteration yet"
        warnings.warn(
            f"Nothing was checked: the dump has no tensor of iteration {iteration}. It has {held}.", stacklevel=3
        )


class DbgServices:
    """Checks watchpoints and reads tensors in one dump, with the methods of MindSpore's class of this name."""

    def __init__(
        self,
        dump_file_path: str | os.PathLike[str],
        verbose: bool = False,
        *,
        server: str | None = None,
        token: str | None = None,
    ) -> None:
        """With `server`, the path is that server's, and `token` defaults to DUMPSCOPE_TOKEN."""
        path = os.fspath(dump_file_path) if isinstance(dump_file_path, os.PathLike) else dump_file_path
        self.dump_file_path = typed("dump_file_path", path, str)
        self.verbose = typed("verbose", verbose, bool)
        if server is None and not (os.path.isdir(path) and os.access(path, os.R_OK)):
            raise ValueError(f"{path} is not a directory that can be read. Check the path.")
        self.version = get_version()
        self.initialized = False
        self._path = path if server else os.path.abspath(path)
        self._server = server
        self._token = token
        self._net_name = ""
        self._is_sync_mode = True
        self._net: DumpNet | None = None
        self._watches: dict[int, ScriptWatchpoint] = {}
        self._progress = _IDLE

    def initialize(self, net_name: str, is_sync_mode: bool = True, max_mem_usage: int = 0) -> Self:
        """`max_mem_usage` has no effect, since tensors are read in chunks."""
        self._net_name = typed("net_name", net_name, str)
        self._is_sync_mode = typed("is_sync_mode", is_sync_mode, bool)
        unsigned("max_mem_usage", max_mem_usage)
        self._trace("initialize", net_name, is_sync_mode)
        self._net = None
        with _mindspore_errors():
            self._opened()
        self.initialized = True
        return self

    def add_watchpoint(
        self,
        watchpoint_id: int,
        watch_condition: int,
        check_node_list: dict[str, dict[str, Any]],
        parameter_list: list[Parameter],
    ) -> Self:
        """An id that is in use replaces its watchpoint."""
        self._begin("add_watchpoint", watchpoint_id, watch_condition)
        number = unsigned("watchpoint_id", watchpoint_id)
        condition = unsigned("watch_condition", watch_condition)
        if number > _LARGEST_ID:
            raise TypeError(f"watchpoint_id is {number}. It must be at most {_LARGEST_ID}.")
        thresholds = Thresholds(condition, list_of("parameter_list", parameter_list, Parameter))
        self._watches[number] = ScriptWatchpoint(number, condition, read_node_list(check_node_list), thresholds)
        return self

    def remove_watchpoint(self, watchpoint_id: int) -> Self:
        self._begin("remove_watchpoint", watchpoint_id)
        self._watches.pop(unsigned("watchpoint_id", watchpoint_id), None)
        return self

    def check_watchpoints(self, iteration: int, error_on_no_value: bool = False) -> list[WatchpointHit]:
        """A hit with an `error_code` is a tensor that could not be judged. An iteration that was not dumped warns."""
        self._begin("check_watchpoints", iteration)
        iteration = iteration_number(iteration)
        typed("error_on_no_value", error_on_no_value, bool)
        watches = [watch for watch in self._watches.values() if self._applies(watch, iteration)]
        self._progress = 0.0
        try:
            with _mindspore_errors():
                net = self._opened()
                if not watches:
                    return []
                if not net:
                    _warn_unless_dumped(iteration, [])
                    return []
                earlier = [each for each in net.dump.iterations if each < iteration][-_RECENT:]
                looks_back = any(watch.thresholds.condition.needs == "previous" for watch in watches)
                net.reindex([iteration], earlier if looks_back else ())
                _warn_unless_dumped(iteration, net.dump.iterations)
                return watchpoint_checks.check(net, watches, iteration, error_on_no_value, self._observe)
        finally:
            self._progress = _IDLE

    def check_watchpoint_progress(self) -> float:
        """From another thread: 0 to 100 during a check, and -1 otherwise."""
        self._begin("check_watchpoint_progress")
        return self._progress

    def read_tensors(self, info: list[TensorInfo]) -> list[TensorData]:
        """One result for each request. A tensor that was not dumped has dtype 0."""
        return self._read("read_tensors", info, tensor_reads.data)

    def read_tensor_base(self, info: list[TensorInfo]) -> list[TensorBaseData]:
        return self._read("read_tensor_base", info, tensor_reads.base)

    def read_tensor_stats(self, info: list[TensorInfo]) -> list[TensorStatData]:
        return self._read("read_tensor_stats", info, tensor_reads.stats)

    def _read(
        self, method: str, info: list[TensorInfo], answer: Callable[[tensor_reads.MaybeTensor], Answer]
    ) -> list[Answer]:
        self._begin(method, info)
        infos = list_of("info", info, TensorInfo)
        with _mindspore_errors():
            net = self._opened()
            return list(map(answer, tensor_reads.find(net, infos) if net else [None] * len(infos)))

    def _opened(self) -> DumpNet | None:
        """Opens the dump on first use. Returns None while a run that has just started has written nothing."""
        if self._net is None and (self._server or os.listdir(self._path)):
            token = self._token or os.environ.get("DUMPSCOPE_TOKEN")
            self._net = DumpNet(_client(self._server, token, os.getpid()), self._path, self._net_name)
        return self._net

    def _applies(self, watch: ScriptWatchpoint, iteration: int) -> bool:
        condition = watch.thresholds.condition
        if condition.name == "is_overflow" and self._is_sync_mode:
            return False
        return condition.only_at_init == (iteration == INIT_ITERATION)

    def _observe(self, job: Job) -> None:
        self._progress = 100 * job.progress.done / (job.progress.total or 1)

    def _begin(self, method: str, *arguments: object) -> None:
        if not self.initialized:
            raise RuntimeError(f"{method} was called before initialize. Call initialize(net_name) first.")
        self._trace(method, *arguments)

    def _trace(self, *words: object) -> None:
        if self.verbose or log.verbose:
            print("dbg_services:", *words)
