"""Lists as data frames, and tensors as PyTorch's."""

import asyncio
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dumpscope import AsyncClient, Client
from tests.serving import save_tensor

TO_TORCH = """
import sys, ml_dtypes, numpy, torch
from safetensors.torch import save_file
from dumpscope import Client

folder, url, token = sys.argv[1:]
values = torch.tensor([[0.1, -3, float("inf")], [2, 0, 100]])
saved = {name: values.to(getattr(torch, name)) for name in ("bfloat16", "float8_e5m2", "float16", "float64", "bool")}
saved |= {"scalar": torch.tensor(1.5).bfloat16(), "empty": torch.zeros(0, 3).bfloat16(), "ids": torch.arange(3)}
save_file(saved, f"{folder}/model.safetensors")
numpy.save(f"{folder}/rare.npy", numpy.array([1.5, -2], ml_dtypes.float8_e3m4).view("V1"))
dump = Client(url, token).open(folder, opaque_dtype="float8_e3m4")
for name, tensor in (saved | {"rare": torch.tensor([1.5, -2])}).items():
    found = dump.tensor(name).to_torch()
    assert found.dtype == tensor.dtype and torch.equal(found.double(), tensor.double()), name
assert torch.equal(dump.tensor("bfloat16").to_torch((1, slice(None, None, 2))), saved["bfloat16"][1, ::2])
"""


@pytest.fixture
def dump(api, tmp_path):
    for iteration, values in enumerate([[3, -4], [6, 8], [np.nan, np.nan]]):
        save_tensor(tmp_path, "Add-op1", values, iteration)
    save_tensor(tmp_path, "fc.weight", [1], timestamp=2)
    with Client(api.url, api.token) as client:
        yield client.open(tmp_path)


@pytest.mark.filterwarnings("error")
def test_a_fresh_dumps_statistics_come_as_columns_of_numbers(dump):
    frame = dump.stats(node="Add-op1", sort="l2_norm", order="desc").to_pandas()
    expected = {"iteration": [1, 0, 2], "shape": [(2,)] * 3, "max": [8, 3, np.nan], "has_nan": [False, False, True]}
    pd.testing.assert_frame_equal(frame[list(expected)], pd.DataFrame(expected))
    assert list(dump.tensors(node="absent").to_pandas().columns) == list(frame.columns)


def test_a_frame_warns_of_rows_that_no_job_has_read(dump):
    series = dump.node("Add-op1").series("l2_norm", iteration="0-1")
    with pytest.warns(UserWarning, match="2 of 2 rows") as caught:
        assert series.to_pandas()["value"].isna().all()
    assert caught[0].filename == __file__
    dump.summarise(iterations=0).wait()
    with pytest.warns(UserWarning, match="2 of 4 rows"):
        assert dump.tensors(summaries=True).to_pandas()["nan_count"].tolist() == [0, 0, pd.NA, pd.NA]
    dump.summarise().wait()
    assert series.to_pandas().set_index("iteration")["value"].to_dict() == {0: 5, 1: 10}


def test_stats_warns_of_what_was_not_dumped(dump):
    with pytest.warns(UserWarning, match="iteration 9 was not dumped"):
        assert len(dump.stats(iteration=[1, 9]).all()) == 1


def test_records_within_hits_and_pairs_become_columns(dump):
    hits = dump.check([{"condition": "has_nan"}]).hits().to_pandas()
    assert hits[["tensor_node", "tensor_iteration", "condition"]].values.tolist() == [["Add-op1", 2, "has_nan"]]
    pairs = dump.compare(left_iteration=0, right_iteration=1).pairs().to_pandas().set_index("node")
    assert pairs["max_abs_error"]["Add-op1"] == 12
    assert pairs["right_id"].isna().tolist() == [False, True]


def test_a_listing_takes_a_place_or_a_slice_as_a_list_does(dump):
    listing = dump.tensors()
    every = listing.all()
    for place in 0, 3, -1, -4, slice(1, 3), slice(None, -1), slice(2, None), slice(3, 0, -1), slice(0):
        assert listing[place] == every[place]
    with pytest.raises(IndexError):
        listing[4]


def test_the_asynchronous_client_has_the_same_calls(api, dump):
    async def ask():
        async with AsyncClient(api.url, api.token) as client:
            listing = await (await client.dump(dump.id)).stats(role="weight")
            return (await listing.to_pandas())["max"].tolist(), (await listing[0]).node

    assert asyncio.run(ask()) == ([1], "fc.weight")


def test_tensors_reach_torch_in_their_own_dtype(api, tmp_path):
    ran = subprocess.run([sys.executable, "-c", TO_TORCH, tmp_path, api.url, api.token], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_nothing_else_needs_either_library(samples):
    script = (
        "import sys; sys.modules.update(torch=None, pandas=None); from dumpscope import Client;"
        "tensor = Client().open(sys.argv[1]).stats(node='fc.bias')[0]; print(tensor.summary.count, tensor[...].shape)"
    )
    ran = subprocess.run([sys.executable, "-c", script, samples / "ms20-conv-fault"], capture_output=True, text=True)
    assert ran.stdout == "3 (3,)\n", ran.stderr
