"""Opens a tensor's current file for one request, off the event loop and within the memory limit for reads."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.concurrency import run_in_threadpool

from dumpscope.api.context import Service
from dumpscope.catalog import dumps, tensors
from dumpscope.errors import Busy, Changed, Forbidden, Gone, NoValues, Unreadable
from dumpscope.formats.detection import FORMATS
from dumpscope.indexing.freshness import refresh_folder
from dumpscope.indexing.scan_tasks import ensure_directory
from dumpscope.jobs.context import place_of
from dumpscope.model.digests import digest
from dumpscope.storage.files import Files
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.reader import Reader

_LEAST_BYTES = 256 << 10
_STREAM_BYTES = 4 << 20
_REORDERING_BYTES = 48 << 20


def etag_of(tensor: IndexedTensor, *variant: object) -> str:
    """`variant` is whatever else decides a response's bytes."""
    identity = tensor.id, tensor.stamp, tensor.gone, tensor.offset, *tensor.encoding, variant
    return f'"{digest(ascii(identity))}"'


def find(service: Service, tensor: int) -> IndexedTensor:
    with service.catalog.reading() as connection:
        return tensors.get(connection, tensor)


def current(service: Service, tensor_id: int) -> IndexedTensor:
    """Finds a tensor as its file is now, so that its shape, its summary and its values are those of one version."""
    tensor = find(service, tensor_id)
    if not tensor.has_values:
        return tensor
    with suppress(Unreadable, Forbidden, NoValues):  # asking for the values tells why
        _open_current(service, tensor)[1].close()
    return find(service, tensor_id)


def _open(service: Service, tensor: IndexedTensor) -> Reader:
    with service.catalog.reading() as connection:
        dump = dumps.get(connection, tensor.dump)
    if tensor.gone:
        raise Gone(f"{tensor.file} is no longer part of the dump. Restore it and index again; its hits are kept.")
    if not tensor.has_values:
        advice = FORMATS[dump.format].how_to_record_values if dump.format else ""
        raise NoValues(f"This dump holds statistics and no values for {tensor.node}: {advice}")
    with Files(place_of(service.settings, dump)) as files:
        try:
            return Reader(files, tensor.location)
        except Unreadable as error:
            ensure_directory(files)
            raise type(error)(f"{tensor.file}: {error.detail}.") from None


def _open_current(service: Service, tensor: IndexedTensor) -> tuple[IndexedTensor, Reader]:
    try:
        return tensor, _open(service, tensor)
    except Changed:
        refresh_folder(service.runner.task_context(), tensor.dump, tensor.folder)
    tensor = find(service, tensor.id)
    if tensor.gone:
        raise Gone(f"{tensor.file} was replaced by a file that cannot be used. The dump's problems say why.")
    return tensor, _open(service, tensor)


@asynccontextmanager
async def opened(service: Service, tensor_id: int) -> AsyncIterator[tuple[IndexedTensor, Reader]]:
    tensor = await run_in_threadpool(find, service, tensor_id)
    most = _STREAM_BYTES if tensor.encoding.axes is None else _REORDERING_BYTES
    need = min(max(3 * tensor.encoding.nbytes, _LEAST_BYTES), most)
    if service.reserved_bytes and service.reserved_bytes + need > service.settings.max_read_memory_mb << 20:
        raise Busy("Other reads use all of max_read_memory_mb. Try again shortly, or raise that setting.")
    service.reserved_bytes += need
    try:
        tensor, reader = await service.read(_open_current, service, tensor)
        with reader:
            yield tensor, reader
    finally:
        service.reserved_bytes -= need
