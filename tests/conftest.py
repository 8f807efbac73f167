import gc
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.recording import record_all
from tests.serving import serving

# The models are tiny, so further threads of the programs that tests start would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("startup"))
# A shell's background job ignores Ctrl-C, and those programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# As the `dumpscope` command does. The default walks all that the tests have imported, over and over.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Every sample dump, unpacked once. Tests only read here."""
    folder = tmp_path_factory.mktemp("samples")
    for archive in (Path(__file__).parent / "data").glob("*.tar.xz"):
        with tarfile.open(archive) as packed:
            packed.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
            packed.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def recorded_scripts(samples, tmp_path_factory):
    """A recording of each training script, as `faulty-NAME` and `healthy-NAME`. Tests only read here."""
    scripts, own = {"SCRIPTS": str(samples / "training-scripts")}, tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "recorded-scripts"
    with FileLock(f"{shared}.lock"):  # the first worker records for all
        if not shared.exists():
            made = tmp_path_factory.mktemp("recording")
            record_all(made, "scripts", plain=True, environment=scripts, keep_going=True).rename(shared)
    return Path(shutil.copytree(shared, own / "scripts"))


@pytest.fixture
def copy_of(samples, tmp_path):
    """Copies a sample to where the test may change it."""
    return lambda name: Path(shutil.copytree(samples / name, tmp_path / "root" / Path(name).name))


@pytest.fixture(scope="session")
def api(samples, tmp_path_factory):
    """One server for all tests that need no settings of their own. Every temporary directory is under its root."""
    with serving([tmp_path_factory.getbasetemp()], tmp_path_factory.mktemp("state")) as client:
        yield client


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
