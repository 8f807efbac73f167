import shutil

import pytest

from tests.serving import receive_until, serving


@pytest.fixture
def unexcused_when_followed(tmp_path):
    """Lets msprobe steps arrive one by one. Gives the iterations with a hit that `excuse_expected` leaves."""

    def run(steps):
        (dump := tmp_path / "root/live").mkdir(parents=True)
        with serving([dump.parent], tmp_path / "state", poll_seconds=0.05) as api, api.socket("type=hit") as socket:
            number = api.register(dump, follow=True)
            api.watch(number, "general_overflow")
            body = {"condition": "general_overflow", "excuse_expected": True}
            excusing = api.ok("POST", f"/dumps/{number}/watchpoints", body)["id"]
            for iteration, step in enumerate(steps):
                shutil.copytree(step, tmp_path / "arriving").rename(dump / f"step{iteration}")
                receive_until(socket, lambda event, at=iteration: event["data"]["tensor"]["iteration"] == at)
            hits = api.all(f"/dumps/{number}/hits", limit=10_000)
        return {hit["tensor"]["iteration"] for hit in hits if hit["watchpoint"] == excusing}

    return run
