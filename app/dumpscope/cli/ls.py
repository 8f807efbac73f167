"""The `ls` command: lists a dump's tensors, or a server's dumps."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from rich.filesize import decimal

from dumpscope.cli.dump_access import opened, remote_client, settings_of
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import plain, say, say_json, warn
from dumpscope.cli.wording import iteration_cell, unusable
from dumpscope.errors import Invalid
from dumpscope.model.dumps import Dump
from dumpscope.model.tensors import Tensor
from dumpscope.model.wording import counted, numbered

# Fixed widths, since rows are printed as they come.
_ROW = "{:>9}  {:>4}  {:<11}  {:<8}  {:<18}  {}"


def list_dumps(common: Common) -> Status:
    if not common.server:
        raise Invalid("Name a dump's directory, or list a server's dumps with --server URL.")
    with remote_client(common.server, settings_of(common), common.token) as client:
        if common.as_json:
            say_json({}, items=client.dumps())
        else:
            lines = [f"{dump.id:>4}  {_totals(dump)}" for dump in client.dumps()]
            say(*(lines or ["The server has no dumps."]))
    return Status.CLEAN


def list_tensors(common: Common, dump: str, filters: Mapping[str, Any], limit: int | None) -> Status:
    with opened(common, dump) as access:
        tensors = access.dump.tensors(**access.filters, **filters)
        problems = list(access.problems())
        shown = islice(tensors, limit)
        found = bool(tensors)
        if common.as_json:
            say_json({"dump": access.dump}, items=shown, problems=problems)
        else:
            if found and limit != 0:
                say(_ROW.format("iteration", "rank", "slot", "dtype", "shape", "node"))
                for tensor in shown:
                    print(plain(_row(tensor)))
                say("")
            say(_totals(access.dump), *(f"Unusable: {unusable(problem)}" for problem in problems))
        if not found:
            warn("No tensor matches. Widen the selection.")
        return Status.CLEAN if found and not problems else Status.ERROR


def _row(tensor: Tensor) -> str:
    iteration = iteration_cell(tensor.iteration)
    notes = []
    if tensor.occurrence:
        notes.append(f"occurrence {tensor.occurrence}")
    if not tensor.has_values:
        notes.append("no values")
    node = tensor.node + (f"  ({', '.join(notes)})" if notes else "")
    return _ROW.format(iteration, tensor.rank, f"{tensor.io} {tensor.slot}", tensor.dtype, str(tensor.shape), node)


def _totals(dump: Dump) -> str:
    facts = [f"{counted(dump.counts.tensors, 'tensor')}, {decimal(dump.bytes)}"]
    if dump.counts.statistics_only:
        facts.append(f"{dump.counts.statistics_only:,} with statistics only")
    facts += [numbered("iteration", dump.iterations), numbered("rank", dump.ranks)]
    if dump.counts.problems:
        facts.append(counted(dump.counts.problems, "unusable file"))
    part = ", the part indexed" if dump.select else ""
    return f"{dump.path} ({dump.format or 'empty'}{part}): {'; '.join(facts)}"
