import shutil
import time
from itertools import product

import numpy as np

from dumpscope.catalog import dumps
from dumpscope.catalog.database import Catalog
from dumpscope.following.poller import Poller
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from tests.serving import eventually, receive_until, save_tensor, serving


def next_hit(socket):
    tensor = receive_until(socket, lambda event: event["type"] == "hit")[-1]["data"]["tensor"]
    return tensor["node"], tensor["iteration"], tensor["rank"]


def indexed(api, dump, count):
    eventually(lambda: len(api.all(f"/dumps/{dump}/tensors")) == count)


def test_each_new_hit_is_pushed_once(live):
    api, dump, path = live
    api.watch(dump, "has_nan")
    with api.socket() as socket:
        for name, iteration, rank in ("Add-op1", 0, 0), ("Add-op2", 0, 0), ("Add-op1", 1, 0), ("Add-op1", 0, 1):
            save_tensor(path, name, [np.nan], iteration, rank)
            assert next_hit(socket) == (name, iteration, rank)
    assert len(api.all(f"/dumps/{dump}/hits")) == len(api.all("/events", after=0, type="hit")) == 4
    assert api.ok("GET", f"/dumps/{dump}")["format"] == "mindspore"


def test_a_half_written_file_waits(live):
    api, dump, path = live
    api.watch(dump, "has_nan")
    whole = save_tensor(path.parent / "elsewhere", "Add-op2", [np.nan] * 100)
    file = save_tensor(path, "Add-op0", [1]).with_name(whole.name)
    file.write_bytes(whole.read_bytes()[:200])
    save_tensor(path, "Add-op1", [1])
    indexed(api, dump, 2)
    assert api.all(f"/dumps/{dump}/problems") == []
    with api.socket() as socket, file.open("ab", buffering=0) as rest:
        rest.write(whole.read_bytes()[200:])
        assert next_hit(socket) == ("Add-op2", 0, 0)


def test_a_file_that_stays_half_written_becomes_a_problem(tmp_path):
    save_tensor(tmp_path / "run", "Add-op1", [1]).write_bytes(b"\x93NUMPY")
    with serving([tmp_path], tmp_path / "state", settle_seconds=0.2) as api:
        dump = api.register(tmp_path / "run", follow=True)
        assert "Add-op1" in eventually(lambda: api.all(f"/dumps/{dump}/problems"))[0]["file"]


def test_following_keeps_the_registrations_on_error(tmp_path):
    save_tensor(tmp_path / "run", "Add-op1", [1])
    with serving([tmp_path], tmp_path / "state", poll_seconds=0.05) as api:
        dump = api.register(tmp_path / "run", follow=True, on_error="skip")
        save_tensor(tmp_path / "elsewhere", "Add-op2", [1], 1).write_bytes(b"no tensor at all")
        (tmp_path / "elsewhere/rank_0/Net/0/1").rename(tmp_path / "run/rank_0/Net/0/1")
        eventually(lambda: api.ok("GET", f"/dumps/{dump}")["counts"]["problems"])
        assert api.all(f"/dumps/{dump}/problems") == []


def test_a_replaced_file_is_read_again_and_a_deleted_one_keeps_its_hits(live):
    api, dump, path = live
    api.watch(dump, "has_nan")
    old, *_ = (save_tensor(path, "Add-op1", [1], iteration) for iteration in range(5))
    indexed(api, dump, 5)
    time.sleep(0.3)  # lets the old iteration's folder cool down, so that only the sweep can find the change
    with api.socket() as socket:
        save_tensor(path, "Add-op1", [np.nan])
        assert next_hit(socket) == ("Add-op1", 0, 0)
    shutil.rmtree(old.parent)
    indexed(api, dump, 4)
    (hit,) = api.all(f"/dumps/{dump}/hits")
    assert api.get(f"/tensors/{hit['tensor']['id']}/data").status_code == 410


def test_a_condition_waits_for_the_other_ranks(live):
    api, dump, path = live
    for rank in range(3):
        save_tensor(path, "fc.weight", [1], 0, rank)
    indexed(api, dump, 3)
    api.watch(dump, "rank_mismatch")
    with api.socket("outcome=all") as socket:
        save_tensor(path, "fc.weight", [9], 1, 0)
        save_tensor(path, "fc.weight", [2], 1, 1)
        eventually(lambda: any(job["coverage"]["undecided"] for job in api.all("/jobs", kind="check")))
        save_tensor(path, "fc.weight", [2], 1, 2)
        assert next_hit(socket) == ("fc.weight", 1, 0)


def test_the_first_step_waits_for_ranks_that_have_yet_to_appear(live):
    api, dump, path = live
    api.watch(dump, "rank_mismatch")
    with api.socket() as socket:
        save_tensor(path, "fc.weight", [9], 0, 0)
        save_tensor(path, "fc.weight", [2], 0, 1)
        eventually(lambda: any(job["coverage"]["checked"] == 2 for job in api.all("/jobs", kind="check")))
        save_tensor(path, "fc.weight", [2], 0, 2)
        indexed(api, dump, 3)
        save_tensor(path, "fc.weight", [2], 1, 0)
        assert next_hit(socket) == ("fc.weight", 0, 0)


def test_ranks_that_are_far_behind_are_waited_for_while_they_could_outvote_the_rest(live):
    api, dump, path = live
    for rank in range(4):
        save_tensor(path, "fc.weight", [1], 0, rank)
    for iteration, rank in product(range(1, 6), range(2)):
        save_tensor(path, "fc.weight", [9 if (iteration, rank) == (1, 0) else 1], iteration, rank)
    indexed(api, dump, 14)
    job, hits = api.check(dump, "rank_mismatch")
    assert (job["verdict"], hits) == ("incomplete", [])
    with api.socket() as socket:
        save_tensor(path, "fc.weight", [1], 1, 2)
        save_tensor(path, "fc.weight", [1], 1, 3)
        assert next_hit(socket) == ("fc.weight", 1, 0)
    assert len(api.all(f"/dumps/{dump}/hits")) == 1


def test_a_run_of_one_step_is_judged_once_it_has_settled(tmp_path):
    with serving([tmp_path], tmp_path / "state", poll_seconds=0.05, settle_seconds=1) as api, api.socket() as socket:
        (tmp_path / "run").mkdir()
        api.watch(api.register(tmp_path / "run", follow=True), "rank_mismatch")
        for rank, value in enumerate([2, 2, 9]):
            save_tensor(tmp_path / "run", "fc.weight", [value], 0, rank)
        assert next_hit(socket) == ("fc.weight", 0, 2)


def test_a_condition_waits_for_the_previous_iteration(live):
    api, dump, path = live
    api.watch(dump, "not_changed")
    with api.socket("outcome=all") as socket:
        save_tensor(path, "fc.weight", [1], 1)
        eventually(lambda: api.all("/jobs", kind="check", state="succeeded"))
        save_tensor(path, "fc.weight", [1], 0)
        assert next_hit(socket) == ("fc.weight", 1, 0)


def test_a_dead_rank_is_not_waited_for_without_end(live):
    api, dump, path = live
    save_tensor(path, "fc.weight", [1], 0, 3)
    indexed(api, dump, 1)
    api.watch(dump, "rank_mismatch")
    with api.socket() as socket:
        for iteration, rank in product(range(1, 4), range(3)):
            save_tensor(path, "fc.weight", [rank == iteration == 1], iteration, rank)
        assert next_hit(socket) == ("fc.weight", 1, 1)


def test_replacing_a_tensor_has_its_successor_judged_again(live):
    api, dump, path = live
    api.watch(dump, "change_too_large", abs_mean_update_ratio_gt=0.5)
    for iteration in range(3):
        save_tensor(path, "fc.weight", [1], iteration)
    eventually(
        lambda: any(
            job["request"]["select"]["iterations"][-1] == "2"
            for job in api.all("/jobs", kind="check", state="succeeded")
        )
    )
    with api.socket() as socket:
        save_tensor(path, "fc.weight", [100], 1)
        assert [next_hit(socket)[1] for _ in range(2)] == [1, 2]


def test_a_dump_that_appears_a_level_down_is_followed_there(live, copy_of):
    api, dump, path = live
    copy_of("probe-stats-l1-fault").rename(path / "out")
    indexed(api, dump, 176)
    assert api.ok("GET", f"/dumps/{dump}")["path"] == str(path / "out")


def test_an_msprobe_run_is_followed_step_by_step(live, samples):
    api, dump, path = live
    api.watch(dump, "general_overflow")
    with api.socket(max_queue=None) as socket:
        for step in sorted((samples / "probe-tensor-mix-fault").glob("step*")):
            shutil.copytree(step, path / step.name)
        eventually(
            lambda: (
                api.ok("GET", f"/dumps/{dump}")["counts"] | {"nodes": 0}
                == {"tensors": 134, "statistics_only": 0, "nodes": 0, "problems": 0}
            )
        )
        assert next_hit(socket)[1] == 2


def test_following_survives_a_restart_and_finds_new_dumps(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    with serving([root], tmp_path / "state", discover=True, follow=True, poll_seconds=0.05) as api:
        save_tensor(root / "run", "Add-op1", [1])
        (dump,) = eventually(lambda: api.all("/dumps"))
        api.watch(dump["id"], "has_nan")
    save_tensor(root / "run", "Add-op1", [np.nan], 1)
    with serving([root], tmp_path / "state", discover=True, poll_seconds=0.05) as api, api.socket("after=0") as socket:
        assert next_hit(socket) == ("Add-op1", 1, 0)


def test_an_idle_poll_costs_no_more_in_a_larger_dump(tmp_path):
    class Counting(Files):
        calls = 0

        def _resolve(self, path):
            self.calls += 1
            return super()._resolve(path)

    def cost(iterations):
        path, state = tmp_path / f"run{iterations}", tmp_path / f"state{iterations}"
        for iteration in range(iterations):
            save_tensor(path, "Add-op1", [1], iteration)
        with serving([path], state) as api:
            api.register(path)
        catalog, costs = Catalog(state / "catalog.sqlite"), []
        with catalog.reading() as connection:
            dump = dumps.get(connection, 1)
        poller = Poller(catalog)
        for _ in range(10):
            with Counting(Place((str(path),), str(path))) as files:
                assert not poller.poll(files, dump)
            costs.append(files.calls)
        catalog.close()
        return max(costs[5:])

    assert cost(1500) <= 1.1 * cost(500)
