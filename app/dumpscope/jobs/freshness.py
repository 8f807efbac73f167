"""Makes sure that a job's dump is fit to answer from."""

from dumpscope.catalog import dumps, folders, jobs, steps
from dumpscope.catalog.dumps import Registration
from dumpscope.errors import Conflict
from dumpscope.jobs import indexing, scanning
from dumpscope.jobs.run import Run, place_of

# Looking at more files than this would cost many times what the answer itself does.
MOST_REVISITED = 10_000


def current_dump(run: Run, dump_id: int) -> Registration:
    """Refuses a dump that is only partly known, since an answer about it could be falsely clean.

    Where that is cheap, it also drops the summaries of files that were replaced after they were read.
    """
    with run.catalog.reading() as connection:
        dump = dumps.get(connection, dump_id)
        if not dump.indexed:
            cause = jobs.get(connection, dump.job).error or "It was cancelled."
            raise Conflict(f"Indexing {dump.name} did not finish, so index it again. {cause}")
        sizes = {} if run.job.following else steps.summarised_folders(connection, dump_id)
        known = folders.summarised_stamps(connection, sizes) if 0 < sum(sizes.values()) <= MOST_REVISITED else {}
    place_of(run.settings, dump)
    if known and (replaced := run.call(dump, scanning.replaced_folders, list(known.items()))):
        indexing.refresh(run, dump_id, replaced)
    return dump
