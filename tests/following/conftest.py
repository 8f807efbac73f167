import pytest

from tests.serving import serving


@pytest.fixture(autouse=True)
def short_quiet(monkeypatch):
    monkeypatch.setattr("dumpscope.diagnosis.growing_dump._LEAST_QUIET_SECONDS", 0.3)


@pytest.fixture
def live(tmp_path):
    """A server, and the id and path of an empty dump that it follows."""
    path = tmp_path / "root/run"
    path.mkdir(parents=True)
    with serving([path.parent], tmp_path / "state", poll_seconds=0.05) as api:
        yield api, api.register(path, follow=True), path
