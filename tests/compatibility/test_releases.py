"""What a release stored still opens, and what it offered is still there."""

from tests.compatibility.surface import public_names
from tests.data.write_release import QUERIES
from tests.serving import serving

UNFINISHED = ("queued", "running")


def lost(old, new, path=""):
    """The places at which a released answer is not part of today's."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key, "missing"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [
            place for index, pair in enumerate(zip(old, new, strict=True)) for place in lost(*pair, f"{path}[{index}]")
        ]
    return [] if old == new else [f"{path}: {old!r:.200} is now {new!r:.200}"]


def test_a_lost_field_item_or_value_is_noticed():
    old = {"a": [{"b": 1}, {"b": None}]}
    assert lost(old, {"a": [{"b": 1, "new": 2}, {"b": None}]}) == []
    assert all(lost(old, {"a": new}) for new in ([{"b": 1}], [{"b": 1}, {}], [{"b": 2}, {"b": None}]))


def test_no_public_name_is_gone(release, api):
    assert len(release.names) > 1000
    assert sorted(release.names - public_names(api)) == []


def test_every_record_is_whole(release):
    with serving([release.root], release.state) as api:
        # This server fails the jobs that were interrupted, which adds events.
        for address, old in release.answers.items():
            query = QUERIES.get(address.rpartition("/")[2], {})
            new = api.all(address, **query) if isinstance(old, list) else api.ok("GET", address)
            if address == "/jobs":
                assert {job["kind"] for job in old if job["state"] in UNFINISHED} == {"check", "compare", "diagnose"}
                old = [{"id": job["id"]} if job["state"] in UNFINISHED else job for job in old]
            assert lost(old, new[: len(old)] if address == "/events" else new, address) == []


def test_indexing_and_checking_again_finds_no_change_and_no_new_hit(release):
    finished = [dump for dump in release.answers["/dumps"] if dump["name"] != "interrupted"]
    assert "statistics" in [dump["name"] for dump in finished]
    with serving([release.root], release.state) as api:
        for dump in finished:
            address = f"/dumps/{dump['id']}"
            unchanged = {"added": 0, "changed": 0, "removed": 0, "problems": dump["counts"]["problems"]}
            assert api.run(f"{address}/index")["result"] == unchanged
            before = [job for job in release.answers["/jobs"] if (job["dump"], job["kind"]) == (dump["id"], "check")]
            assert api.run(f"{address}/checks")["result"]["hits"] == before[-1]["result"]["hits"]
            assert lost(release.answers[f"{address}/hits"], api.all(f"{address}/hits", outcome="all")) == []
            assert lost(release.answers[f"{address}/tensors"], api.all(f"{address}/tensors", include="summary")) == []


def test_interrupted_jobs_resume_with_nothing_lost_or_doubled(release):
    jobs = {job["kind"]: job for job in release.answers["/jobs"] if job["state"] in UNFINISHED}
    assert [jobs[kind]["coverage"]["checked"] for kind in ("check", "compare", "diagnose")] == [1, 1, 0]
    with serving([release.root], release.state, discover=True) as api:
        check, comparison, diagnosis = (api.succeeded(jobs[kind]) for kind in ("check", "compare", "diagnose"))
        assert [hit["tensor"]["node"] for hit in api.all(f"/jobs/{check['id']}/hits")] == ["Add-op1", "Hung-op1"]
        assert [pair["node"] for pair in api.all(f"/jobs/{comparison['id']}/pairs")] == ["Add-op1", "Hung-op1"]
        assert (check["result"]["hits"], comparison["result"]["matched"]) == (2, 2)
        assert diagnosis["result"]["origin"]["node"] == "Add-op1"
