import pytest

from tests.tensors.stored import Disk


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path.resolve())
    with disk.files:
        yield disk
