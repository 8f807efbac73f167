"""What a job was asked about and could not see: unusable files, and steps that are empty, missing or never dumped."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

from dumpscope.catalog import dumps, jobs, problems, selection, steps
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.errors import Unreadable
from dumpscope.formats.recording import Recording
from dumpscope.formats.recording.ranks import unseen
from dumpscope.jobs.context import JobContext
from dumpscope.model.select import LARGEST, Select, Spans, as_spans, listed, within
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.model.wording import counted, numbered

#: An iteration and a rank.
_Step = tuple[int, int]

_MOST_NAMED = 3


def of_job(context: JobContext, wanted: Collection[TensorFilter]) -> list[str]:
    """A sentence for each gap in a job that has ended its reading. `wanted` is its selection, for each side."""
    files = [sentence for each in wanted for sentence in _of_files(context, each)]
    select = Select.model_validate(context.job.request.get("select") or {})
    found = [
        *files,
        *(sentence for each in wanted for sentence in of_steps(context, each)),
        *_of_selection(context, select),
    ]
    if context.coverage.unreadable and not files:
        found.append(
            f"{counted(context.coverage.unreadable, 'tensor')} changed or vanished meanwhile. Start the job again."
        )
    return found


def of_recorder(context: JobContext, dump: dumps.Registration) -> list[str]:
    """For a job that is about the whole model: the parts of it that a recording could not see."""
    return context.call(dump, unseen) if dump.format == Recording.name else []


def count_unindexed(context: JobContext, wanted: TensorFilter) -> int:
    """How many files of the selected iterations and ranks indexing could not use. Any of them may hold a fault."""
    with context.catalog.reading() as connection:
        count, example = problems.summed_up(
            connection, wanted.dump, wanted.iterations, wanted.ranks, context.job.following
        )
    if count and context.on_error == "fail" and not context.job.following:
        raise Unreadable(f"{counted(count, 'file')} cannot be used, and on_error is fail. {example}.")
    return count


def nothing_checked(context: JobContext) -> str:
    advice = (
        "Widen the selection" if context.job.request.get("select") else "Check the path, and the run's dump settings"
    )
    return f"No tensor was checked. {advice}."


def awaits_ranks(context: JobContext, dump: Registration) -> bool:
    """A recording's files appear whole, so its pending problems are only late ranks, which following waits for."""
    return context.job.following and dump.is_growing and dump.format == Recording.name


def _of_files(context: JobContext, wanted: TensorFilter) -> Iterator[str]:
    with context.catalog.reading() as connection:
        settled_only = awaits_ranks(context, dumps.get(connection, wanted.dump))
        count, example = problems.summed_up(
            connection, wanted.dump, wanted.iterations, wanted.ranks, settled_only, problems.STAGES
        )
        of_which = "" if wanted.dump == context.job.dump else " of the reference"
    if count:
        yield f"{counted(count, 'file')}{of_which} could not be used{', such as' if count > 1 else ':'} {example}."


def of_steps(context: JobContext, wanted: TensorFilter) -> list[str]:
    """A dump that is still growing may yet write the steps that it lacks, so there they make the job provisional."""
    with context.catalog.reading() as connection:
        dump = dumps.get(connection, wanted.dump)
        every = steps.sizes(connection, dump.id)
        pending = dumps.pending_steps(connection, dump.id)
        troubled = problems.troubled_steps(connection, dump.id)
    sizes = {step: size for step, size in every.items() if step[0] >= 0 and step[1] != steps.ANY_RANK}
    registered = dump.select or Select()
    covers = registered.covers()

    def asked(step: _Step) -> bool:
        return covers(*step) and within(step[0], wanted.iterations) and within(step[1], wanted.ranks)

    # Where only some nodes are registered, a step can be without them.
    empty = [step for step, size in sizes.items() if not size and registered.node is None and asked(step)]
    empty = [step for step in empty if step not in pending]
    # A recording says where each rank ended, and lists what one lacks among its problems.
    missing = [] if dump.format == Recording.name else list(filter(asked, _missing(sizes)))
    if (empty or missing) and dump.is_growing:
        with context.committing() as connection:
            jobs.advance(connection, context.job.id, False, provisional=True)
        return []
    # A step's own problem gives the cause, which may be no more than a format that is not read.
    empty = [step for step in empty if step not in troubled]
    return [
        *_by_rank(empty, "{ranks} began {iterations}, but left no usable tensor there; the run was probably killed."),
        *_by_rank(missing, "{ranks} did not dump {iterations}, though another rank did."),
    ]


def _of_selection(context: JobContext, select: Select) -> Iterator[str]:
    """The parts of a selection that name nothing, which are most often mistyped."""
    if not select.narrows or context.job.following:
        return
    dump = context.job.dump
    with context.catalog.reading() as connection:
        dumped = steps.sizes(connection, dump)
        unknown = selection.unknown_names(connection, dump, listed(select.node) or [])
    yield from _not_dumped("iteration", as_spans(select.iterations), {iteration for iteration, _ in dumped})
    yield from _not_dumped("rank", as_spans(select.ranks), {rank for _, rank in dumped} - {steps.ANY_RANK})
    for name in unknown[:_MOST_NAMED]:
        yield f"The selected node {name!r} is not in the dump. Check its spelling."


def _missing(sizes: Mapping[_Step, int]) -> Iterator[_Step]:
    """The iterations that a rank lacks: those after its last, and those that at least half of the ranks have.

    So one rank may dump more often than the others do.
    """
    ranks_with = Counter(iteration for iteration, _ in sizes)
    last = {rank: iteration for iteration, rank in sorted(sizes)}
    for iteration, count in ranks_with.items():
        for rank, end in last.items() if count < len(last) else ():
            if (iteration, rank) not in sizes and (iteration > end or 2 * count >= len(last)):
                yield iteration, rank


def _by_rank(found: Collection[_Step], sentence: str) -> Iterator[str]:
    """One sentence for the ranks that have the same iterations."""
    iterations: defaultdict[int, set[int]] = defaultdict(set)
    for iteration, rank in found:
        iterations[rank].add(iteration)
    alike: defaultdict[frozenset[int], list[int]] = defaultdict(list)
    for rank in sorted(iterations):
        alike[frozenset(iterations[rank])].append(rank)
    for own, ranks in list(alike.items())[:_MOST_NAMED]:
        yield sentence.format(ranks=numbered("Rank", ranks), iterations=numbered("iteration", own))


def _not_dumped(noun: str, wanted: Spans | None, dumped: set[int]) -> Iterator[str]:
    idle = (span for span in wanted or () if not any(span[0] <= number <= span[1] for number in dumped))
    for low, high in islice(idle, _MOST_NAMED):
        missing = f"{noun} {low} was" if low == high else f"{noun}s {low}-{'' if high == LARGEST else high} were"
        held = numbered(noun, (number for number in dumped if number >= INIT_ITERATION))
        yield f"The selected {missing} not dumped; the dump has {held}."
