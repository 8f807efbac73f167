"""The signatures and help of the commands that read a dump. Each imports its implementation when it runs."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dumpscope.cli.options import Common, DumpArgument, Io, NodeArgument, OpTypes, Roles, Rules
from dumpscope.cli.status import Status
from dumpscope.errors import Invalid
from dumpscope.recorder.options import DEFAULT_KEEP, checked

Slot = Annotated[str | None, Option(metavar="NAME", help="Which input, output or parameter, such as 0 or weight.")]
Graph = Annotated[int | None, Option(metavar="N", min=0, help="Only this graph.")]
Slice = Annotated[str, Option("--slice", "-s", metavar="SLICE", help="A slice in NumPy's syntax, such as '0, :8'.")]
Silence = Annotated[
    list[str] | None,
    Option(
        metavar="KIND|NAME|KIND:NAME",
        help="Leave out a kind of finding, such as not_in_optimizer, or those about a parameter or module. Repeatable.",
    ),
]


def record(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", help="The training command, such as: python train.py")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="A new or empty directory. By default, one in recordings/."),
    ] = None,
    level: Annotated[
        str,
        Option(metavar="ops|light", help="ops records each operation; light only modules and weights, and is faster."),
    ] = "ops",
    steps: Annotated[
        str | None, Option(metavar="LIST", help="Record operations only in these iterations, such as 100-200.")
    ] = None,
    keep: Annotated[
        int, Option(metavar="N", min=0, help="Keep the operations of the last N iterations.")
    ] = DEFAULT_KEEP,
    values: Annotated[bool, Option("--values", help="Save whole tensors too, where operations are kept.")] = False,
    keep_going: Annotated[
        bool, Option("--keep-going", help="Do not stop the run when a weight is NaN or Inf.")
    ] = False,
    silence: Silence = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the diagnosis as JSON, and the command's output to standard error.")
    ] = False,
) -> None:
    """Record a PyTorch run, and name the line that broke it.

    Exit status: the command's own if it failed; otherwise 0 for no fault, 1 for a fault, 2 if not all could be checked.
    """
    from dumpscope.cli import record

    try:
        options = checked(output or record.new_directory(), level, steps, keep, values, keep_going)
    except (ValueError, OSError) as error:
        raise Invalid(str(error)) from None
    raise Exit(record.record(command, options, silence or [], as_json))


def ls(
    common: Common,
    dump: Annotated[
        str | None,
        Argument(metavar="[DUMP]", help="A directory or a file. With --server, leave it out to list the dumps."),
    ] = None,
    io: Io = None,
    roles: Roles = None,
    op_types: OpTypes = None,
    limit: Annotated[int | None, Option(metavar="N", min=0, help="List only the first N; 0 gives the totals.")] = None,
) -> Status:
    """List a dump's tensors, totals and unusable files."""
    from dumpscope.cli import ls

    if dump is None:
        return ls.list_dumps(common)
    return ls.list_tensors(common, dump, {"io": io, "role": roles, "op_type": op_types}, limit)


def stats(
    common: Common,
    dump: DumpArgument,
    io: Io = None,
    roles: Roles = None,
    op_types: OpTypes = None,
    sort: Annotated[
        str, Option(metavar="COLUMN", help="Sort by node, or largest first by abs_max, l2_norm, non_finite and so on.")
    ] = "execution",
    reverse: Annotated[bool, Option("--reverse", help="Sort the other way.")] = False,
    limit: Annotated[int | None, Option(metavar="N", min=0, help="Give only the first N; 0 gives the totals.")] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Save the rows as CSV instead; - is standard output.")
    ] = None,
) -> Status:
    """Give each tensor's statistics, as a table, CSV or JSON.

    Exit status: 0, also with NaN or Inf; 2 if something selected is missing or could not be read.
    """
    from dumpscope.cli import stats

    filters = {"io": io, "role": roles, "op_type": op_types}
    return stats.stats(common, dump, filters, stats.View(sort, reverse, limit, csv))


def check(
    common: Common,
    dump: DumpArgument,
    rules: Rules,
    limit: Annotated[
        int, Option(metavar="N", min=0, help="How many hits to print in full. A hit is a tensor that breaks a rule.")
    ] = 10,
    undecided: Annotated[
        bool, Option("--undecided", help="Also list the tensors that a rule could not judge.")
    ] = False,
) -> Status:
    """Find the tensors that break a rule.

    Without --condition or --watchpoints, it applies the recommended rules: NaN, Inf, dead layers and the like.

    Exit status: 0 for no fault, 1 for a fault, 2 for an error or if not all could be checked.
    """
    from dumpscope.cli import check, watchpoint_options

    return check.check(common, dump, watchpoint_options.gather(rules), limit, "all" if undecided else "met")


def watch(
    common: Common,
    dump: DumpArgument,
    rules: Rules,
    exit_on_hit: Annotated[bool, Option("--exit-on-hit", help="End with status 1 at the first new hit.")] = False,
    pid: Annotated[int | None, Option(metavar="N", min=1, help="End when the process with this id ends.")] = None,
) -> Status:
    """Follow a live run, and print its faults as they appear.

    It prints each hit, which is a tensor that breaks a rule, and the diagnosis. The hits that are already there come
    first. The rules are those of `check`.
    """
    started = time.time()  # before the imports, during which the run may write

    from dumpscope.cli import watch, watchpoint_options

    return watch.watch(common, dump, watchpoint_options.gather(rules), started if exit_on_hit else None, pid)


def diagnose(
    common: Common,
    dump: DumpArgument,
    set_aside: Annotated[
        list[str] | None,
        Option(metavar="NODE", help="An operation, module or parameter whose NaN and Inf are expected. Repeatable."),
    ] = None,
    silence: Silence = None,
) -> Status:
    """Name the line where NaN or Inf began, and find silent faults."""
    from dumpscope.cli import diagnose

    return diagnose.diagnose(common, dump, set_aside or [], silence or [])[0]


def compare(
    common: Common,
    left: Annotated[str, Argument(metavar="LEFT", help="The run in question.")],
    right: Annotated[
        str | None, Argument(metavar="[RIGHT]", help="The reference. Leave it out to compare parts of LEFT.")
    ] = None,
    left_rank: Annotated[int | None, Option(metavar="N", help="Take only this rank of LEFT.")] = None,
    right_rank: Annotated[int | None, Option(metavar="N", help="Take only this rank of RIGHT.")] = None,
    left_iteration: Annotated[int | None, Option(metavar="N", help="Take only this iteration of LEFT.")] = None,
    right_iteration: Annotated[int | None, Option(metavar="N", help="Take only this iteration of RIGHT.")] = None,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="X", help="The error that an operation may add, such as 0.01 for 1%. The default suits the dtype."
        ),
    ] = None,
    jump: Annotated[
        float | None,
        Option(metavar="X", help="How many times an operation may enlarge its inputs' error; 4 by default."),
    ] = None,
    rtol: Annotated[
        float | None,
        Option(metavar="X", help="An element's relative tolerance, for the within_tolerance column of --csv."),
    ] = None,
    atol: Annotated[
        float | None, Option(metavar="X", help="An element's absolute tolerance, for the same column.")
    ] = None,
    roles: Roles = None,
    mapping: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV of LEFT's names, each with its name in RIGHT.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name, scope or pattern to leave out. Repeatable.")
    ] = None,
    left_slice: Annotated[
        str | None, Option(metavar="SLICE", help="Where shapes differ, compare this part of LEFT, such as ':, :11'.")
    ] = None,
    right_slice: Annotated[
        str | None, Option(metavar="SLICE", help="Where shapes differ, compare this part of RIGHT.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the errors of every pair of tensors there.")
    ] = None,
) -> Status:
    """Find where a run parts from another run, rank or iteration."""
    from dumpscope.cli import compare

    sides = {"left_rank": left_rank, "right_rank": right_rank}
    sides |= {"left_iteration": left_iteration, "right_iteration": right_iteration}
    criteria: dict[str, object] = {
        "tolerance": tolerance,
        "jump": jump,
        "rtol": rtol,
        "atol": atol,
        "roles": roles,
        "ignore": ignore,
    }
    criteria |= {"left_slice": left_slice, "right_slice": right_slice}
    return compare.compare(common, [left] if right is None else [left, right], sides, criteria, mapping, csv)


def show(
    common: Common,
    dump: DumpArgument,
    node: NodeArgument,
    io: Io = None,
    slot: Slot = None,
    graph: Graph = None,
    part: Slice = "",
    shapes: Annotated[bool, Option("--shapes", help="Print shapes and no values.")] = False,
    sequences: Annotated[
        str | None, Option(metavar="NODE[:IO][:SLOT]", help="Group rows by this tensor of start offsets.")
    ] = None,
    subsequences: Annotated[
        str | None,
        Option(metavar="NODE[:IO][:SLOT]", help="Group each sequence's rows by this tensor of start offsets."),
    ] = None,
    edge_items: Annotated[
        int | None, Option(metavar="N", min=1, help="How many values to print at each end of a long axis.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="The most tensors to show.")] = 50,
) -> Status:
    """Print the tensors of an operation, a module or a parameter."""
    from dumpscope.cli import show

    view = show.View(part, shapes, sequences, subsequences, edge_items)
    return show.show(common, dump, node, {"io": io, "slot": slot, "graph": graph}, view, limit)


def get(
    common: Common,
    dump: DumpArgument,
    node: NodeArgument,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Where to save it; - is standard output. By default, NODE.npy."),
    ] = None,
    io: Io = None,
    slot: Slot = None,
    graph: Graph = None,
    occurrence: Annotated[
        int | None, Option(metavar="N", min=0, help="Which call of NODE, if a loop repeats it. By default, the last.")
    ] = None,
    part: Slice = "",
    form: Annotated[
        str | None,
        Option("--format", metavar="npy|raw|safetensors|json", help="The file format. By default, the suffix decides."),
    ] = None,
    dtype: Annotated[str | None, Option(metavar="TYPE", help="Cast the values to this dtype.")] = None,
) -> Status:
    """Save one tensor, or a slice of it."""
    from dumpscope.cli import get

    filters = {"io": io, "slot": slot, "graph": graph, "occurrence": occurrence}
    return get.save_tensor(common, dump, node, filters, get.Download(output, part, form, dtype))
