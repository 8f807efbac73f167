"""The index job: notices what has changed in a dump, and reads it."""

from dumpscope.catalog import problems
from dumpscope.errors import Unreadable
from dumpscope.indexing.indexer import Indexer
from dumpscope.indexing.scan_tasks import DirectoryGone
from dumpscope.jobs.context import JobContext
from dumpscope.model.jobs import IndexRequest, IndexResult
from dumpscope.model.wording import counted


def index(context: JobContext) -> IndexResult:
    request = IndexRequest.model_validate(context.job.request)
    indexer = Indexer(context, context.job.dump, context.progress, context.steps)
    try:
        pending = indexer.look(request)
        if not request.lazy:
            indexer.read(pending)
    except DirectoryGone:
        context.partial_result = IndexResult(problems=1)
        raise
    result = indexer.result()
    context.coverage.unreadable = result.problems
    if result.problems and context.on_error == "fail":
        with context.catalog.reading() as connection:
            _, example = problems.summed_up(connection, context.job.dump, stages=problems.STAGES)
        context.partial_result = result
        raise Unreadable(f"{counted(result.problems, 'file')} cannot be used, and on_error is fail. {example}.")
    return result
