import numpy as np
import pytest

from dumpscope.errors import Invalid
from dumpscope.settings import Settings
from tests.serving import diagnosed, eventually, save_tensor, serving, webhook_receiver


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("dumpscope.following.webhook._FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("dumpscope.following.webhook._PAUSE_FACTOR", 1)
    save_tensor(tmp_path / "root/run", "<!channel>-op1", [np.nan], 3)
    options = {"discover": True, "follow": True, "poll_seconds": 0.05}
    return lambda address: serving([tmp_path / "root"], tmp_path / "state", webhook=address, **options)


def test_each_fault_is_told_once_across_restarts_and_as_plain_text(server, tmp_path):
    run = tmp_path / "root/run"
    with webhook_receiver(503, 429) as (address, posted):
        with server(address) as api:
            eventually(lambda: len(posted) == 3)
            assert "secret-key" not in api.get("/config").text
        assert "At iteration 3 on rank 0, &lt;!channel&gt;-op1 produced" in posted[-1]["text"]
        with server(address) as api:
            save_tensor(run, "Add-op2", [np.nan], 4)
            diagnosed(api, 1, 4)
            (run / "rank_0").rename(tmp_path / "old")
            save_tensor(run, "Mul-op3", [np.nan], 1)
            eventually(lambda: len(posted) > 3)
    assert ["Mul-op3" in each["text"] for each in posted[3:]] == [True], posted


def test_an_alert_that_waits_survives_a_restart(server, monkeypatch):
    monkeypatch.setattr("dumpscope.following.webhook._FIRST_PAUSE_SECONDS", 2)
    with webhook_receiver(500) as (address, posted):
        with server(address):
            eventually(lambda: posted)
        assert len(posted) == 1
        with server(address):
            eventually(lambda: len(posted) == 2)
    assert posted[0] == posted[1]


@pytest.mark.parametrize(("status", "attempts"), [(500, 8), (404, 1)])
def test_retries_are_bounded_and_the_log_keeps_the_address_secret(server, caplog, status, attempts):
    with webhook_receiver(*[status] * 20) as (address, posted), server(address):
        eventually(lambda: "given up" in caplog.text)
    assert len(posted) == attempts
    assert "secret-key" not in caplog.text


@pytest.mark.parametrize("address", ["hooks.example/secret", "file:///secret", "https://a:secret/", "http://a/ secret"])
def test_an_unusable_address_is_refused_without_being_repeated(address):
    with pytest.raises(Invalid, match="webhook: give a whole address") as refusal:
        Settings.load(flags={"webhook": address})
    assert "secret" not in refusal.value.detail
