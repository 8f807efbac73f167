"""Jobs die while writing and disks flip bits: whatever is left is a problem, or tensors that lie within the file."""

import io
import random
import tracemalloc
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from safetensors.numpy import save

from dumpscope.errors import Unreadable
from tests.formats.indexing import index

KINDS = ["a.pt", "stored.npz", "deflated.npz", "a.safetensors"]


@pytest.fixture
def original(samples, name):
    arrays, archive = {"x": np.arange(6.0).reshape(2, 3), "y": np.ones(2, "int8")}, io.BytesIO()
    if name == "a.pt":
        return (samples / "torch-files/single.pt").read_bytes()
    if name == "a.safetensors":
        return save(arrays)
    (np.savez if name == "stored.npz" else np.savez_compressed)(archive, **arrays)
    return archive.getvalue()


def mutated(data, chance):
    changed = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(changed))
        new = chance.choice([chance.randbytes(1), chance.randbytes(1), b"\xff" * 4, b"\0", b"9"])
        changed[at : at + len(new)] = new
    return changed


def refused_or_readable(path):
    """Whether the file was refused. If not, each of its tensors can be read."""
    found = index(path.parent, "plain")
    assert len(found.problems) <= 1
    for tensor in found.tensors:
        assert 0 <= tensor.offset <= path.stat().st_size
        # A damaged deflate stream shows only when it is read.
        with suppress(*([] if tensor.encoding.inflate_skip is None else [Unreadable])):
            assert tensor.values().shape == tensor.encoding.shape
    return bool(found.problems)


@pytest.mark.parametrize("name", KINDS)
def test_a_cut_at_any_byte_is_one_incomplete_file(tmp_path, name, original):
    for length in range(len(original)):
        (tmp_path / name).write_bytes(original[:length])
        found = index(tmp_path, "plain")
        assert (found.tensors, [problem.incomplete for problem in found.problems]) == ([], [True]), length


@pytest.mark.parametrize("name", KINDS)
def test_mutation(tmp_path, name, original):
    chance, refusals = random.Random(name), 0
    tracemalloc.start()
    try:
        for _ in range(200):
            (tmp_path / name).write_bytes(mutated(original, chance))
            refusals += refused_or_readable(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert refusals > 40


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("sample", ["views", "nested", "protocol4"])
def test_mutation_of_the_pickle(samples, tmp_path, sample):
    with zipfile.ZipFile(samples / f"torch-files/{sample}.pt") as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    chance, refusals = random.Random(sample), 0
    for _ in range(150):
        with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
            for member, data in members.items():
                archive.writestr(member, mutated(data, chance) if member.endswith(".pkl") else data)
        refusals += refused_or_readable(tmp_path / "a.pt")
    assert refusals > 75
