import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.opening import on_first_open, opened_files
from tests.serving import save_tensor, serving

STATISTICS = {
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "abs_mean": lambda x: np.abs(x).mean(),
    "abs_max": lambda x: np.abs(x).max(),
    "sd": lambda x: x.std(ddof=1),
    "l2_norm": np.linalg.norm,
    "max_min": np.ptp,
    "zero_percentage": lambda x: 100 * (x == 0).sum() / x.size,
}


def names(hits):
    return [hit["tensor"]["node"] for hit in hits]


def test_every_threshold_agrees_with_numpy(api, tmp_path):
    generator = np.random.default_rng(0)
    arrays = {f"Add-op{n}": generator.integers(-3, 4, 8).astype(np.float32) for n in range(30)}
    for number, (name, values) in enumerate(arrays.items()):
        save_tensor(tmp_path, name, values, timestamp=number)
    dump = api.register(tmp_path)
    tests = st.tuples(st.sampled_from(list(STATISTICS)), st.sampled_from(["gt", "ge", "lt", "le"]))

    @settings(max_examples=40)
    @given(st.dictionaries(tests, st.sampled_from([-3, -0.5, 0, 0.25, 1.7, 3, 5.1, 6, 12.5]), min_size=1, max_size=2))
    def agree(thresholds):
        _, hits = api.check(dump, "too_large", **{"_".join(test): value for test, value in thresholds.items()})
        passes = [(STATISTICS[name], getattr(operator, how), value) for (name, how), value in thresholds.items()]
        assert names(hits) == [
            n for n, x in arrays.items() if any(test(of(x.astype(float)), v) for of, test, v in passes)
        ]

    agree()


def test_a_second_check_with_other_thresholds_opens_no_file(api, copy_of):
    dump = api.register(copy_of("ms20-conv-healthy"))
    ends = {"range_start_inclusive": 0, "range_end_inclusive": 0.5}
    with opened_files() as opened:
        api.check(dump, "change_too_large", abs_mean_update_ratio_gt=1)
        api.check(dump, "range", range_percentage_gt=10, **ends)
    assert opened
    with opened_files() as opened:
        assert api.check(dump, "too_large", max_gt=0.5)[1]
        assert api.check(dump, "change_too_small", abs_mean_update_ratio_lt=0.5)[1]
        assert api.check(dump, "range", range_percentage_lt=90, **ends)[1]
        assert api.check(dump, "not_changed", rtol=0, atol=1e-3)[1]
    assert opened == []


@pytest.mark.parametrize(
    ("targets", "count"),
    [
        (None, 145),
        ([], 0),
        ([{"node": "*"}], 145),
        ([{"io": "input"}], 192),
        ([{"node": "Log-op47"}, {"node": "*Log-op47"}], 4),
        (
            [
                {"node": "Log-op47", "io": "input"},
                {"node": "fc.bias", "ranks": [0]},
                {"node": "fc.weight", "ranks": [1]},
            ],
            8,
        ),
        ([{"op_type": "SoftmaxCrossEntropyWithLogits", "slots": [1]}], 4),
        ([{"role": "weight", "min_elements": 4}], 8),
        ([{"file": "train.py", "line": 25, "role": "activation"}], 4),
        ([{"file": "train.py", "line": 25}], 12),
        ([{"graphs": "1-"}], 0),
    ],
)
def test_targets_choose_the_tensors(api, samples, targets, count):
    job, hits = api.check(api.register(samples / "ms20-conv-healthy"), "too_large", targets, max_ge="-Infinity")
    assert len(hits) == job["coverage"]["checked"] == job["progress"]["total"] == count


def test_a_hit_has_each_field_in_its_place_and_spells_infinities(api, tmp_path):
    file = save_tensor(tmp_path, "Add-op1", np.array([[1e308, -1e308]]), 30_001, 30_002, "output", 30_003, 30_004)
    dump = api.register(tmp_path)
    parameters = {"max_min_gt": 1, "max_ge": "-Infinity", "min_gt": "Infinity"}
    watchpoint = api.ok(
        "POST", f"/dumps/{dump}/watchpoints", {"name": "wide", "condition": "too_large", "parameters": parameters}
    )
    (hit,) = api.all(f"/jobs/{api.run(f'/dumps/{dump}/checks')['id']}/hits")
    (node,) = api.all(f"/dumps/{dump}/nodes")
    tensor = hit.pop("tensor")
    assert tensor == api.ok("GET", f"/tensors/{tensor['id']}")
    assert tensor == {
        "id": tensor["id"], "dump": dump, "net": "Net", "node": "Add-op1", "node_id": node["id"], "op_type": "Add",
        "role": "activation", "io": "output", "slot": "0", "iteration": 30_001, "rank": 30_002, "graph": 30_004,
        "occurrence": 0, "timestamp": 30_003, "file": str(file.relative_to(tmp_path)), "dtype": "float64",
        "shape": [1, 2], "layout": "host", "has_values": True, "summary": None,
    }  # fmt: skip
    assert {each.pop("name"): each for each in hit.pop("parameters")} == {
        "max_min_gt": {"value": 1, "actual": "Infinity", "hit": True},
        "max_ge": {"value": "-Infinity", "actual": 1e308, "hit": True},
        "min_gt": {"value": "Infinity", "actual": -1e308, "hit": False},
    }
    assert hit == {
        "id": hit["id"], "watchpoint": watchpoint["id"], "revision": 1, "name": "wide", "condition": "too_large",
        "outcome": "met", "errors": [], "note": None,
        "source": None, "module": None, "parameter": None, "library_source": None,
    }  # fmt: skip


def test_a_selection_narrows_a_check_and_what_it_reads(api, copy_of):
    dump = api.register(copy_of("ms20-conv-2rank-fault"))
    api.watch(dump, "general_overflow")
    with opened_files() as opened:
        job = api.run(f"/dumps/{dump}/checks", {"select": {"iterations": [0, "2-2"], "ranks": 1, "node": "Log-op47"}})
    assert (len(opened), job["coverage"]["checked"], job["result"]["hits"]) == (2, 2, 1)


def test_every_occurrence_is_checked_unless_the_last_is_asked_for(api, tmp_path):
    for timestamp, value in enumerate([np.nan, np.nan, 1]):
        save_tensor(tmp_path, "Add-op1", [value], timestamp=timestamp)
    dump = api.register(tmp_path)
    assert [hit["tensor"]["occurrence"] for hit in api.check(dump, "has_nan")[1]] == [0, 1]
    assert api.check(dump, "has_nan", [{"occurrence": "last"}])[1] == []


def test_a_mistyped_target_is_reported(api, samples):
    job, _ = api.check(api.register(samples / "ms20-conv-healthy"), "has_nan", [{"node": "Log-op4"}])
    assert len(job["result"]["unmatched"]) == 1


def test_files_that_change_after_indexing_are_read_anew_or_counted_unreadable(api, tmp_path):
    replaced, cut, removed, _ = (save_tensor(tmp_path, f"Add-op{n}", [1, 2], timestamp=n) for n in range(4))
    dump = api.register(tmp_path)
    np.save(replaced, [[np.nan]])
    cut.write_bytes(cut.read_bytes()[:-1])
    removed.unlink()
    job, hits = api.check(dump, "has_nan")
    assert [(hit["tensor"]["node"], hit["tensor"]["shape"]) for hit in hits] == [("Add-op0", [1, 1])]
    assert (job["coverage"]["checked"], job["coverage"]["unreadable"]) == (2, 1)
    assert {problem["file"].split(".")[1] for problem in api.all(f"/dumps/{dump}/problems")} == {"Add-op1"}


def test_a_tensor_of_several_pieces_is_summarised_whole(api, tmp_path):
    values = np.ones(40 << 20, np.float32)
    values[-1] = 7
    save_tensor(tmp_path, "Add-op1", values)
    _, (hit,) = api.check(api.register(tmp_path), "too_large", max_gt=1, mean_gt=1)
    assert [each["actual"] for each in hit["parameters"]] == [7, 1 + 6 / values.size]


def test_recorded_statistics_decide_what_they_can(api, samples):
    dump = api.register(samples / "probe-stats-l1-healthy")
    decided, hits = api.check(dump, "too_large", max_gt=1)
    assert hits
    assert decided["coverage"] == {"checked": 76, "statistics_only": 76, "undecided": 0, "unreadable": 0}
    undecided, hits = api.check(dump, "sd_gt", outcome="undecided", param=1e9)
    assert undecided["coverage"]["undecided"] == len(hits) > 50
    assert {tuple(hit["errors"]) for hit in hits} == {("no_values",)}


def test_a_device_overflow_hits_although_the_values_are_finite(api, samples):
    dump = api.register(samples / "ascend-async-constructed")
    assert (
        names(api.check(dump, "is_overflow")[1])
        == names(api.check(dump, "saturated")[1])
        == ["Default/network-Net/Exp-op3"]
    )


def test_a_file_replaced_after_it_was_read_is_read_again(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1])
    dump = api.register(tmp_path)
    assert api.check(dump, "has_nan")[1] == []
    save_tensor(tmp_path, "Add-op1", [np.nan])
    assert names(api.check(dump, "has_nan")[1]) == ["Add-op1"]


def test_files_that_indexing_takes_away_during_a_check_count_as_unreadable(tmp_path):
    large = np.zeros(9 << 20, np.float32)  # two do not fit in a batch
    *_, removed, cut = (save_tensor(tmp_path, f"Add-op{n}", large, timestamp=n) for n in range(4))
    with serving([tmp_path], tmp_path / "state", workers=3) as api:
        dump = api.register(tmp_path)

        def damage():
            removed.unlink()
            cut.write_bytes(b"")
            api.run(f"/dumps/{dump}/index")

        with on_first_open("Add-op0", damage):
            job, _ = api.check(dump, "has_nan")
    assert (job["verdict"], job["coverage"]["checked"] + job["coverage"]["unreadable"]) == ("incomplete", 4)


@pytest.mark.parametrize("name", ["step_{}/weight.npy", "weight_step{}.npy"])
@pytest.mark.parametrize("select", [None, {"iterations": [0, 2]}])
def test_a_checkpoint_that_is_cut_or_left_out_is_not_skipped_over(api, tmp_path, name, select):
    for iteration, value in enumerate([1.0, 5.0, 1.0]):
        (tmp_path / name.format(iteration)).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name.format(iteration), [value])
    if not select:
        (tmp_path / name.format(1)).write_bytes(b"")
    _, hits = api.check(api.register(tmp_path, select=select), "not_changed", outcome="all")
    assert [hit["errors"] for hit in hits] == [["no_previous"]] * 2


def test_a_watchpoint_with_no_threshold_is_reported(api, samples):
    assert len(api.check(api.register(samples / "ms20-conv-healthy"), "all_zero")[0]["result"]["inert"]) == 1
