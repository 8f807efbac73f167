import pytest

from dumpscope.errors import Invalid
from dumpscope.settings import Settings


def test_later_sources_win_and_are_named(tmp_path, monkeypatch):
    file = tmp_path / "dumpscope.toml"
    file.write_text('port = 1\nworkers = 1\nhost = "::1"\n[source_map]\n"/srv" = "/home"\n')
    monkeypatch.setenv("DUMPSCOPE_PORT", "2")
    monkeypatch.setenv("DUMPSCOPE_WORKERS", "2")
    monkeypatch.setenv("DUMPSCOPE_CORS_ORIGINS", "https://a.example, https://b.example")
    monkeypatch.setenv("DUMPSCOPE_TOKEN", "very-secret")
    config = Settings.load(file, {"port": 3, "host": None}).config()
    found = {key: (config.settings[key], config.origins[key]) for key in ("port", "workers", "host", "debug")}
    assert found == {
        "port": (3, "flag"),
        "workers": (2, "environment"),
        "host": ("::1", f"file {file}"),
        "debug": (False, "default"),
    }
    assert config.settings["cors_origins"] == ["https://a.example", "https://b.example"]
    assert config.settings["source_map"] == {"/srv": "/home"}
    assert "very-secret" not in config.model_dump_json()


@pytest.mark.parametrize(("name", "text"), [("s.json", '{"port": 5}\r\n'), ("s.toml", "# mine\r\nport = 5\r\n")])
def test_a_file_as_windows_saves_it_is_read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert Settings.load(tmp_path / name).port == 5


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("s.toml", "prot = 1", "'prot'.*Did you mean 'port'"),
        ("s.toml", 'port = "eighty"', "s.toml.*port"),
        ("s.toml", "port 1", "not valid TOML.*line 1"),
        ("s.json", '{"port": 1, "port": 2}', "given twice"),
        ("s.json", "[]", "settings by name"),
        ("s.json", '{"token": ""}', "token"),
        ("s.json", '{"tls_key": "k"}', "needs tls_cert"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_cause(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(Invalid, match=words):
        Settings.load(tmp_path / name)


@pytest.mark.parametrize(
    ("variable", "words"), [("DUMPSCOPE_TOKN", "DUMPSCOPE_TOKEN"), ("DUMPSCOPE_WORKERS", "DUMPSCOPE_WORKERS")]
)
def test_a_bad_variable_is_an_error_that_names_it(monkeypatch, variable, words):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(Invalid, match=words):
        Settings.load()
