import asyncio
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from dumpscope import AsyncClient, Client
from dumpscope.client import JobFailed
from dumpscope.errors import Conflict, Forbidden, Gone, Invalid, NotFound, NoValues, Unauthorized, Unavailable
from tests.serving import save_tensor, serving

VALUES = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


@pytest.fixture
def client(api):
    with Client(api.url, api.token) as client:
        yield client


@pytest.fixture
def faulty(client, copy_of):
    return client.open(copy_of("ms20-conv-fault"))


def non_finite_outputs(dump):
    files = Path(dump.path).glob("rank_0/*/*/*/*.output.*.npy")
    return {str(file.relative_to(dump.path)) for file in files if not np.isfinite(np.load(file)).all()}


def test_a_copy_of_a_record_still_reaches_its_server(faulty):
    assert len(list(faulty.model_copy().tensors())) == 337


def test_importing_it_loads_no_part_of_the_server():
    script = "import sys; from dumpscope import Client; print({'numba', 'fastapi', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    "key", [0, (0, slice(None, 3)), (..., slice(None, None, -2)), (None, -1), (1, 2, 3), np.int64(2), slice(0, 0), ()]
)
def test_a_slice_is_what_numpy_gives(client, tmp_path, key):
    save_tensor(tmp_path, "Add-op1", VALUES)
    found = client.open(tmp_path).tensor("Add-op1")[key]
    np.testing.assert_array_equal(found, VALUES[key], strict=True)
    assert found.flags.writeable


def test_values_come_whole_cast_and_as_a_file(client, tmp_path):
    save_tensor(tmp_path, "Add-op1", VALUES)
    tensor, file = client.open(tmp_path).tensor("Add-op1"), io.BytesIO()
    tensor.download(file, "1, :2")
    np.testing.assert_array_equal(np.load(io.BytesIO(file.getvalue())), VALUES[1, :2])
    np.testing.assert_array_equal(np.asarray(tensor), VALUES, strict=True)
    assert tensor.read(dtype="float64").dtype == np.float64
    assert (tensor.stats(0).max, sum(tensor.histogram(bins=3).counts), tensor.preview().width) == (29, 120, 6)
    for key in [0, 1], True, np.array([0]):
        with pytest.raises(TypeError, match="Only integers"):
            tensor[key]


def test_bfloat16_stays_native(client, tmp_path):
    values = VALUES.astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "weight.npy", values)
    found = client.open(tmp_path, opaque_dtype="bfloat16").tensors().first()[1]
    assert (found.dtype, found.tobytes()) == (values.dtype, values[1].tobytes())


def test_paging_is_hidden(faulty):
    files = [str(file.relative_to(faulty.path)) for file in Path(faulty.path).rglob("*.npy")]
    assert len(files) > 200
    assert sorted(tensor.file for tensor in faulty.tensors()) == sorted(files)
    assert {tensor.iteration for tensor in faulty.tensors(iteration=range(1, 3))} == {1, 2}
    assert {tensor.iteration for tensor in faulty.tensors(iteration=np.array([0, 3]))} == {0, 3}
    assert not faulty.tensors(iteration=99)
    with pytest.raises(Invalid, match="selects nothing"):
        faulty.tensors(iteration=[])


def test_hits_wait_for_their_job_and_a_definition_leaves_no_watchpoint(faulty):
    job = faulty.check([{"condition": "general_overflow"}])
    assert {hit.tensor.file for hit in job.hits()} == non_finite_outputs(faulty)
    assert job.state == "succeeded"
    assert np.isinf(job.hits().first().tensor[...]).any()
    assert faulty.watchpoints().all() == []
    with pytest.raises(Invalid, match="no condition"):
        faulty.check([{"condition": "has_nan"}, {"condition": "has_nann"}])
    assert faulty.watchpoints().all() == []


def test_watchpoints_change_and_go(client, faulty):
    watchpoint = faulty.add_watchpoint("too_large", {"max_gt": np.inf}, targets=[{"node": "Conv2D*"}])
    assert not faulty.check().hits()
    watchpoint.change(parameters={"max_gt": np.float32(-1)})
    assert [group.key for group in faulty.check(iterations=[0, 1]).hit_groups("iteration")] == [0, 1]
    assert client.watchpoint(watchpoint.id, revision=1).parameters == {"max_gt": np.inf}
    watchpoint.delete()
    assert faulty.hits()
    assert [each.id for each in faulty.add_recommended()] == [each.id for each in faulty.watchpoints()]


def test_diagnosis_comparison_and_nodes(client, faulty, samples):
    job = faulty.diagnose().wait()
    assert job.diagnosis.origin.node.endswith("/Log-op47")
    with pytest.raises(Conflict, match="compare job"):
        _ = job.comparison
    node = faulty.node("Log-op47")
    assert [point.non_finite for point in node.series("min", iteration="0-2")] == [False, False, True]
    assert faulty.nodes(search="log-op47").first().details().source == node.source
    compared = faulty.compare(client.open(samples / "ms20-conv-healthy")).wait()
    assert compared.comparison.first_divergence.node.endswith("/Add-op46")
    assert {pair.status for pair in compared.pairs("diverged")} == {"diverged"}


def test_reprs_name_the_thing(faulty):
    job = faulty.check([{"condition": "max_gt", "parameters": {"param": 3}}]).wait()
    assert "ms20-conv-fault" in repr(faulty)
    assert f"hits={job.result['hits']}" in repr(job)
    assert "param: " in repr(job.hits())
    assert "Log-op47 output 0, iteration 2, rank 0: float32 [4, 2, 4, 4]" in str(faulty.tensor("Log-op47", iteration=2))


def test_problem_documents_are_typed_errors(api, client, faulty, samples):
    with pytest.raises(Unauthorized, match="wrong"):
        Client(api.url, "wrong").version()
    with pytest.raises(Forbidden):
        client.open("/")
    with pytest.raises(NotFound, match="Did you mean 'Log-op47'"):
        faulty.tensor("Lgo-op47")
    with pytest.raises(Invalid, match="Several tensors"):
        faulty.tensor("Log-op47")
    with pytest.raises(NoValues):
        client.open(samples / "probe-stats-l1-fault").tensors().first().read()
    tensor = faulty.tensor("Log-op47", iteration=0)
    Path(faulty.path, tensor.file).write_bytes(b"\x93NUMPY")
    with pytest.raises(Gone):
        tensor[0]
    with pytest.raises(JobFailed, match="on_error is fail") as failure:
        faulty.index(on_error="fail").wait()
    assert failure.value.job.state == "failed"


def test_addresses_as_people_paste_them(api, monkeypatch):
    for name in "http_proxy", "HTTP_PROXY", "all_proxy":
        monkeypatch.setenv(name, f"{api.url}/no-proxy-is-here")
    monkeypatch.delenv("DUMPSCOPE_TOKEN", raising=False)
    assert Client(f"{api.url}/#token={api.token}").access().write
    with pytest.raises(Unauthorized, match="DUMPSCOPE_TOKEN"):
        Client(api.url)
    monkeypatch.setenv("DUMPSCOPE_TOKEN", api.token)
    for address in api.url.removeprefix("http://"), f"{api.url}/api/v1/", f" {api.url}\n":
        assert Client(address).config().settings["host"] == "127.0.0.1"
    with pytest.raises(Invalid, match="not a server's address"):
        Client("ftp://127.0.0.1")
    with pytest.raises(Invalid, match=r"absent\.pem"):
        Client(api.url.replace("http", "https"), ca_file="absent.pem")


def test_a_server_that_has_stopped_is_unavailable(tmp_path):
    with serving([tmp_path], tmp_path / "state") as api:
        client = Client(api.url, api.token)
    with pytest.raises(Unavailable, match="Cannot reach"):
        client.version()


def test_without_an_address_the_server_runs_here(copy_of):
    dump = Client().open(copy_of("ms20-conv-fault"))
    assert Client().dump(dump.id).path == dump.path
    assert {hit.tensor.file for hit in dump.check([{"condition": 13}]).hits()} == non_finite_outputs(dump)


def test_the_asynchronous_client_gives_the_same(api, copy_of):
    async def main():
        async with AsyncClient(api.url, api.token) as client:
            dump = await client.open(copy_of("ms20-conv-fault"))
            job = await dump.check([{"condition": "general_overflow"}])
            pushed = []
            async for event in client.events(job.seq, job=job.id):
                if event.type == "hit":
                    pushed.append(event.data)
                elif event.data.state == "succeeded":
                    break
            hits = [hit async for hit in job.hits()]
            assert [hit.id for hit in hits] == [hit.id for hit in pushed]
            assert {hit.tensor.file for hit in hits} == non_finite_outputs(dump)
            for hit, values in zip(hits, await asyncio.gather(*(hit.tensor[...] for hit in pushed)), strict=True):
                np.testing.assert_array_equal(values, np.load(Path(dump.path, hit.tensor.file)))
            with pytest.raises(TypeError, match="async for"):
                list(dump.tensors())
            with pytest.raises(NotFound):
                await client.job(10**9)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, main()).result()


def test_the_synchronous_client_works_inside_a_running_loop(client):
    async def notebook_cell():
        return client.conditions()[0].name

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, notebook_cell()).result() == "has_nan"
