"""Counts the tensors that a watchpoint would watch, without storing it."""

from dumpscope.catalog import selection, tensors
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.checks import evaluation
from dumpscope.model.select import listed
from dumpscope.model.watchpoints import Definition, Watchpoint, WatchpointPreview

_MOST_COUNTED = 10_000


def preview(catalog: Catalog, dump: int, definition: Definition) -> WatchpointPreview:
    unsaved = Watchpoint(id=0, dump=dump, revision=0, deleted=False, **dict(definition))
    (watch,) = evaluation.resolve(catalog, dump, {0: unsaved})
    names = [name for target in definition.targets or () for name in listed(target.node) or ()]
    with catalog.reading() as connection:
        count = tensors.count_up_to(connection, evaluation.watched(TensorFilter(dump), [watch]), _MOST_COUNTED + 1)
        hint = "" if count else selection.spelling_hint(connection, dump, names).strip()
    return WatchpointPreview(
        tensors=min(count, _MOST_COUNTED), more=count > _MOST_COUNTED, hint=hint, inert=watch.rule.inert
    )
