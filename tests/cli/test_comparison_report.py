import numpy as np
import pytest
from rich.console import Console

from dumpscope.cli.comparison_report import render
from dumpscope.errors import Invalid
from dumpscope.model.comparison import Comparison
from dumpscope.model.jobs import Coverage
from dumpscope.model.mapping_file import read_mapping
from tests.comparison.runs import compared, save_plain


def screen(job):
    console = Console(width=200, color_system=None)
    with console.capture() as captured:
        console.print(render(Comparison(**job["result"]), Coverage(**job["coverage"])))
    return captured.get()


def test_the_report_starts_with_the_source(api, samples):
    lines = screen(compared(api, samples / "ms20-conv-fault", samples / "ms20-conv-healthy")).splitlines()
    assert lines[0].endswith("train.py:24")
    assert [line.split() for line in lines if line.startswith(">")] == [[">", "24", "shifted", "=", "x", "+", "eps"]]
    assert any(line.startswith("A differing input is first read by") for line in lines[:12])
    assert len(lines) <= 32


def test_names_stay_text_and_gaps_are_said(api, tmp_path):
    name = "[bold]x\x1b[2J"
    one, two = (save_plain(tmp_path / str(n), {name: np.full(2, n), f"only{n}": np.ones(1)}) for n in (1, 2))
    assert "[bold]x\\x1b[2J" in screen(compared(api, one, two))
    assert "but 2 tensors found no partner" in screen(compared(api, one, two, tolerance=1))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "a.b,x/y\n=c,d"),
        ("m.csv", '\ufeffsep=;\r\nPort of the model;;\r\n;;\r\n Right ;LEFT;note\r\n"x/y";a.b;1,5\r\nd;\'=c\r\n;;\r\n'),
        ("m.tsv", "left\tright\n\na.b \t x/y\t\n=c\td\n=c\td\n"),
        ("m.json", '{"a.b": "x/y", "=c": "d"}'),
        ("m.toml", '"a.b" = "x/y"\n"=c" = "d"'),
    ],
)
def test_mapping_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert read_mapping(tmp_path / name) == {"a.b": "x/y", "=c": "d"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", b"a,b\nc\n", "Line 2"),
        ("m.csv", b"left,right\na,\n", "line 2 lacks its right name"),
        ("m.csv", b"a,b\na,c\n", "Keep one"),
        ("m.csv", b"left,right\n", "maps no names"),
        ("m.csv", "a,b".encode("utf-16"), "UTF-8"),
        ("m.toml", b'a.b = "c"', "in quotes"),
    ],
)
def test_bad_mapping_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Invalid, match=message):
        read_mapping(tmp_path / name)
