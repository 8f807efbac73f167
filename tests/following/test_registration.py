import shutil

import pytest
from websockets import InvalidStatus

from tests.serving import eventually, save_tensor, serving


def test_a_forgotten_or_unfollowed_dump_stays_so_until_a_client_says_otherwise(tmp_path):
    root = tmp_path / "root"
    for name in "forgotten", "kept", "unfollowed":
        save_tensor(root / name, "Add-op1", [1])

    def restarted():
        return serving([root], tmp_path / "state", discover=True, follow=True, poll_seconds=0.05)

    def followed(api):
        return {each["name"]: each["follow"] for each in api.all("/dumps")}

    with restarted() as api:
        api.ok("DELETE", "/dumps/1")
        api.ok("PATCH", "/dumps/3", {"follow": False})
    with restarted() as api:
        assert followed(api) == {"kept": True, "unfollowed": False}
        api.register(root / "forgotten")
        api.ok("DELETE", "/dumps/2")
    shutil.rmtree(root / "kept")
    with restarted() as api:
        save_tensor(root / "kept", "Add-op1", [1])  # another run
        eventually(lambda: followed(api) == {"forgotten": True, "kept": True, "unfollowed": False})


@pytest.mark.parametrize("everything", [None, {}])
def test_a_selection_can_be_widened_to_everything(api, tmp_path, everything):
    for iteration in range(3):
        save_tensor(tmp_path, "Add-op1", [1], iteration)
    dump = api.register(tmp_path, select={"iterations": 1})
    api.succeeded(api.ok("PATCH", f"/dumps/{dump}", {"select": everything})["job"])
    widened = api.ok("GET", f"/dumps/{dump}")
    assert (widened["select"], widened["iterations"]) == (None, [0, 1, 2])


def test_rank_minus_one_is_refused(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1])
    dump = api.register(tmp_path)
    for path, body in {
        "/dumps": {"path": str(tmp_path), "select": {"ranks": -1}},
        f"/dumps/{dump}/diagnoses": {"select": {"ranks": "init"}},
        f"/dumps/{dump}/watchpoints": {"condition": "has_nan", "targets": [{"ranks": [0, -1]}]},
    }.items():
        assert "There is no rank -1" in api.post(path, json=body).json()["detail"]


def test_events_of_an_unknown_dump_or_job_are_refused_but_its_end_is_not_missed(api, tmp_path):
    for name in "dump", "job":
        assert api.get("/events", params={name: 10**9, "after": 0}).status_code == 404
        with pytest.raises(InvalidStatus, match="404"):
            api.socket(f"{name}={10**9}")
    save_tensor(tmp_path, "Add-op1", [1])
    dump, seq = api.register(tmp_path), api.ok("GET", "/events")["seq"]
    api.ok("DELETE", f"/dumps/{dump}")
    assert api.all("/events", dump=dump, after=seq)[-1]["data"]["deleted"]
