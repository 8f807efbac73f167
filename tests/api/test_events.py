import json
import time

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from dumpscope.model.watchpoints import Hit
from tests.serving import job_ended, receive_until, save_tensor, serving


def hits_in(events):
    return [event["data"] for event in events if event["type"] == "hit"]


def test_a_check_pushes_and_lists_exactly_what_a_numpy_loop_finds(api, copy_of):
    path = copy_of("ms20-conv-2rank-fault")
    bad = [file for file in path.rglob("*.output.*.npy") if not np.isfinite(np.load(file)).all()]
    expected = [str(file.relative_to(path)) for file in sorted(bad, key=lambda file: int(file.name.split(".")[-5]))]
    dump = api.ok("POST", "/dumps", {"path": str(path)})["id"]
    api.watch(dump, "general_overflow")
    with api.socket(f"dump={dump}") as socket:
        job = api.ok("POST", f"/dumps/{dump}/checks")
        events = receive_until(socket, lambda event: job_ended(event) and event["job"] == job["id"])
    hits = hits_in(events)
    assert [hit["tensor"]["file"] for hit in hits] == expected
    assert hits == api.all(f"/jobs/{job['id']}/hits", limit=10) == api.all(f"/dumps/{dump}/hits", limit=10)
    first = hits[0]["tensor"]
    assert (first["node"].rpartition("/")[2], first["rank"], first["iteration"]) == ("Log-op47", 1, 2)
    assert events[-1]["data"] == api.ok("GET", f"/jobs/{job['id']}")


def test_a_client_that_reconnects_gets_exactly_what_it_missed(api, copy_of):
    job, hits = api.check(api.register(copy_of("ms20-conv-rerun")), "general_overflow")
    with api.socket(f"after={job['seq']}&job={job['id']}", max_queue=None) as socket:
        seen = [json.loads(socket.recv(10)) for _ in range(5)]
    with api.socket(f"after={seen[-1]['seq']}&job={job['id']}") as socket:
        seen += receive_until(socket, job_ended)
    assert hits_in(seen) == hits
    assert seen == api.all("/events", after=job["seq"], job=job["id"], limit=4)


def test_a_second_check_pushes_its_hits_again_and_the_dump_lists_each_once(api, copy_of):
    dump = api.register(copy_of("ms20-conv-rerun"))
    _, hits = api.check(dump, "general_overflow")
    again = api.run(f"/dumps/{dump}/checks")
    assert hits_in(api.all("/events", after=again["seq"], dump=dump, type="hit")) == hits
    assert api.all(f"/jobs/{again['id']}/hits") == api.all(f"/dumps/{dump}/hits") == hits


def test_undecided_hits_come_only_when_asked_for(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [np.nan])
    save_tensor(tmp_path, "Add-op2", [9], timestamp=2)
    job, _ = api.check(api.register(tmp_path), "max_gt", param=1)
    for outcome, expected in (None, ["met"]), ("undecided", ["undecided"]), ("all", ["undecided", "met"]):
        query = {"outcome": outcome} if outcome else {}
        pushed = hits_in(api.all("/events", after=job["seq"], job=job["id"], **query))
        assert [hit["outcome"] for hit in pushed] == expected
        assert api.all(f"/jobs/{job['id']}/hits", **query) == pushed
    groups = api.all(f"/jobs/{job['id']}/hits/groups", by="node", outcome="all", limit=1)
    assert groups == [{"key": "Add-op1", "count": 1}, {"key": "Add-op2", "count": 1}]


def test_a_burst_keeps_messages_of_any_length_and_names_of_any_character(api, tmp_path):
    name = 'é "quoted" \\ \n \u2028 %s 🙂'
    np.save(tmp_path / f"{name}.npy", np.array([np.nan, -np.inf]))
    dump = api.register(tmp_path)
    after = api.ok("GET", "/dumps")["seq"]
    for count in 1, 100, 10_000:
        targets = [{"node": ["*", *(f"nœud{number}" for number in range(count))]}]
        api.ok("POST", f"/dumps/{dump}/watchpoints", {"name": name, "condition": "has_nan", "targets": targets})
    api.run(f"/dumps/{dump}/checks")
    with api.socket(f"after={after}&dump={dump}") as socket:
        events = receive_until(socket, lambda event: job_ended(event) and event["data"]["kind"] == "check")
    assert events == api.all("/events", after=after, dump=dump)
    assert max(len(json.dumps(event)) for event in events) > 100_000
    hits = hits_in(events)
    assert [(hit["name"], hit["tensor"]["file"]) for hit in hits] == [(name, f"{name}.npy")] * 3
    assert hits == [Hit.model_validate(hit).model_dump(mode="json") for hit in hits]


def test_a_heartbeat_moves_an_idle_cursor_on(tmp_path):
    save_tensor(tmp_path / "dump", "Add-op1", [1])
    with serving([tmp_path], tmp_path / "state", heartbeat_seconds=0.05) as api, api.socket("type=hit") as socket:
        api.register(tmp_path / "dump")
        newest = api.ok("GET", "/dumps")["seq"]
        assert {event["type"] for event in receive_until(socket, lambda event: event["seq"] == newest)} == {"heartbeat"}


def test_old_events_and_jobs_expire_and_hits_stay(tmp_path):
    save_tensor(tmp_path / "dump", "Add-op1", [np.nan])
    with serving([tmp_path], tmp_path / "state", keep_events_seconds=0.1, keep_jobs_seconds=2) as api:
        dump = api.register(tmp_path / "dump")
        job, hits = api.check(dump, "has_nan")
        for _ in range(600):
            if api.get(f"/jobs/{job['id']}").status_code == 404:
                break
            time.sleep(0.05)
        assert api.get(f"/jobs/{job['id']}").status_code == 404
        listed = api.ok("GET", f"/dumps/{dump}/hits")
        assert listed["items"] == hits
        assert api.ok("GET", "/events", after=listed["seq"])["items"] == []
        for after in 0, listed["seq"] + 1:
            refusal = api.get("/events", params={"after": after})
            assert (refusal.status_code, "List again" in refusal.json()["detail"]) == (410, True)
            with pytest.raises(InvalidStatus, match="410"):
                api.socket(f"after={after}").close()
