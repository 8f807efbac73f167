import pytest

from tests.serving import serving


@pytest.fixture(scope="session")
def own_api(samples, tmp_path_factory):
    """These tests count what gets read and add watchpoints, so they share no catalog with others."""
    with serving([tmp_path_factory.getbasetemp()], tmp_path_factory.mktemp("state")) as client:
        yield client


@pytest.fixture
def diagnose(own_api):
    """The job's result, with its coverage beside the origin."""

    def run(path, **request):
        job = own_api.run(f"/dumps/{own_api.register(path)}/diagnoses", request)
        return job["result"] | {"coverage": job["coverage"]}

    return run


@pytest.fixture
def recommended_hits(own_api):
    def run(path, **request):
        dump = own_api.register(path)
        own_api.ok("POST", f"/dumps/{dump}/watchpoints/recommended")
        return own_api.all(f"/jobs/{own_api.run(f'/dumps/{dump}/checks', request)['id']}/hits", limit=10_000)

    return run
