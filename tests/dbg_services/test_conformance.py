"""Every answer of MindSpore 2.0.0's own engine, corrected where it was plainly wrong."""

import hashlib
import json
import tarfile
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from dumpscope.dbg_services import DbgServices, Parameter, TensorInfo

ROOT = Path(__file__).parents[2]
with tarfile.open(ROOT / "tests/data/conformance.tar.xz") as packed:
    CASES = json.load(packed.extractfile(next(each for each in packed if each.name.endswith("cases.json"))))

NO_PREVIOUS = 4
# By case: the rank, graph, iteration and preceding dumped iteration of the weight that we compare after all.
COMPARED = {
    "previous/c18/no-history": (3, 0, 1, 0),
    "previous/c19/no-history": (3, 0, 1, 0),
    "previous/c20/no-history": (3, 0, 1, 0),
    "previous/ran-but-not-dumped": (0, 1, 6, 3),
}
UNDECIDED = ("previous/other-size", "previous/has-nan", "previous/has-inf")
DIFFERENT = {*COMPARED, *UNDECIDED}


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["id"] for case in cases])


def with_tolerance(expected):
    if isinstance(expected, list):
        return list(map(with_tolerance, expected))
    if not isinstance(expected, dict):
        return expected
    return {
        name: pytest.approx(float(value), rel=CASES["relative_tolerance"], abs=0, nan_ok=True)
        if name.endswith("value") and value is not None
        else with_tolerance(value)
        for name, value in expected.items()
    }


@cache
def service_on(samples, is_sync_mode):
    return DbgServices(str(samples / "conformance/dump")).initialize(CASES["net_name"], is_sync_mode)


def hits_of(samples, case):
    service = service_on(samples, case.get("is_sync_mode", True))
    for watchpoint in case["watchpoints"]:
        parameters = [Parameter(p["name"], p["disabled"], float(p["value"])) for p in watchpoint["parameters"]]
        service.add_watchpoint(watchpoint["id"], watchpoint["condition"], watchpoint["nodes"], parameters)
    for number in case.get("remove", ()):
        service.remove_watchpoint(number)
    try:
        return service.check_watchpoints(case["iteration"], case.get("error_on_no_value", False))
    finally:
        for watchpoint in case["watchpoints"]:
            service.remove_watchpoint(watchpoint["id"])


@pytest.fixture(scope="module")
def service(samples):
    return DbgServices(str(samples / "conformance/dump")).initialize(CASES["net_name"])


@pytest.mark.filterwarnings("ignore:Nothing was checked")
@each_of([case for case in CASES["cases"] if case["id"] not in DIFFERENT])
def test_watchpoints(samples, case):
    assert [asdict(hit) for hit in hits_of(samples, case)] == with_tolerance(case["hits"])


@each_of([case for case in CASES["cases"] if case["id"] in COMPARED])
def test_the_previous_tensor_needs_no_history_file(samples, case):
    rank, graph, *iterations = COMPARED[case["id"]]
    folder = samples / f"conformance/dump/rank_{rank}/LeNet/{graph}"
    now, before = (np.load(next(folder.glob(f"{i}/*.conv1.weight.*"))).astype(float) for i in iterations)
    ratio = np.abs(now - before).mean() / (np.abs(before).mean() + 1e-9)
    (watchpoint,) = case["watchpoints"]
    limit = watchpoint["parameters"][0]["value"]
    met = {18: ratio > limit, 19: ratio < limit, 20: np.allclose(now, before, rtol=limit)}[watchpoint["condition"]]
    actual = pytest.approx(0 if watchpoint["condition"] == 20 else ratio)
    assert [(hit.error_code, hit.parameters[0].actual_value) for hit in hits_of(samples, case)] == [(0, actual)] * int(
        met
    )


@each_of([case for case in CASES["cases"] if case["id"] in UNDECIDED])
def test_an_unusable_previous_tensor_is_an_error_and_not_silence(samples, case):
    assert [(hit.condition, hit.error_code) for hit in hits_of(samples, case)] == [(18, NO_PREVIOUS)]


def test_we_differ_only_on_quirks_and_the_docs_name_each():
    assert {case["id"] for case in CASES["cases"] if "quirk" in case} >= DIFFERENT
    page = (ROOT / "docs/dbg-services.md").read_text()
    faults = {case["fault"] for key in CASES if key.endswith("cases") for case in CASES[key] if "fault" in case}
    assert [name for name in DIFFERENT | faults if f"`{name}`" not in page] == []


@each_of(CASES["read_cases"])
def test_read_tensors(service, case):
    (found,) = map(asdict, service.read_tensors([TensorInfo(**case["tensor"])]))
    found["sha256"] = hashlib.sha256(found.pop("data_ptr")).hexdigest()
    assert found == case["expected"]


@each_of(CASES["base_cases"])
def test_read_tensor_base(service, case):
    assert list(map(asdict, service.read_tensor_base([TensorInfo(**case["tensor"])]))) == [case["expected"]]


@each_of(CASES["stats_cases"])
def test_read_tensor_stats(service, case):
    found = service.read_tensor_stats([TensorInfo(**case["tensor"])])
    assert list(map(asdict, found)) == [with_tolerance(case["expected"])]


def test_many_requests_are_answered_in_order(service):
    found = service.read_tensors([TensorInfo(**case["tensor"]) for case in CASES["read_cases"]])
    hashes = [hashlib.sha256(each.data_ptr).hexdigest() for each in found]
    assert hashes == [case["expected"]["sha256"] for case in CASES["read_cases"]]
