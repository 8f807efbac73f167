import pytest

from dumpscope.formats.mindspore.trace_markers import decode
from dumpscope.formats.records import Frame
from dumpscope.nodes.stacks import library_frame, user_frame
from tests.serving import serving


def node(api, path, name, **where):
    (entry,) = api.all(f"/dumps/{api.register(path)}/nodes", node=name)
    return api.ok("GET", f"/nodes/{entry['id']}", **where)


def test_edges_and_source(own_api, samples):
    log = node(own_api, samples / "ms20-conv-2rank-fault", "Log-op47", rank=1)
    assert (log["rank"], log["ranks"], log["edges_inferred"]) == (1, [0, 1], False)
    assert [each["node"] for each in log["producers"]] == ["Default/network-Net/features-LogFeatures/Add-op46"]
    assert log["id"] in [
        e["node_id"] for e in own_api.ok("GET", f"/nodes/{log['producers'][0]['node_id']}")["consumers"]
    ]
    script = (samples / "ms20-conv-2rank-fault/source/train.py").read_text().splitlines()
    assert [line["text"] for line in log["source"]["lines"]] == script[21:28]
    assert own_api.get(f"/nodes/{log['id']}", params={"rank": 7}).status_code == 404


def test_a_weight_is_seen_through_load(own_api, samples):
    weight = node(own_api, samples / "ms20-conv-fault", "conv.weight")
    assert weight["role"] == "weight"
    assert {"Conv2D", "ApplyMomentum"} <= {each["op_type"] for each in weight["consumers"]}


@pytest.mark.parametrize(
    ("dump", "name", "forward", "line"),
    [
        ("ms20-flow-fault", "SqrtGrad-op160", "Default/network-Net/Sqrt-op140", 38),
        ("probe-stats-l1-fault", "Torch.log.0.backward", "Torch.log.0.forward", 20),
    ],
)
def test_forward(own_api, samples, dump, name, forward, line):
    found = node(own_api, samples / dump, name)
    assert [(each["node"], each["source"]["line"]) for each in found["forward"]] == [(forward, line)]
    assert found["source"]["line"] == line


def test_inferred_edges(own_api, samples):
    found = node(own_api, samples / "probe-stats-l1-healthy", "Torch.log.0.forward")
    assert found["edges_inferred"]
    assert [each["node"] for each in found["producers"]] == ["Tensor.__add__.0.forward"]


def test_search(own_api, samples):
    path = f"/dumps/{own_api.register(samples / 'probe-stats-l1-fault')}/nodes"
    both = {"Torch.log.0.forward", "Torch.log.0.backward"}
    for query in ({"file": "train.py", "line": 20}, {"search": "TORCH.LOG"}, {"op_type": "log"}, {"node": "*.log.*"}):
        assert {each["name"] for each in own_api.all(path, **query)} == both


@pytest.mark.parametrize("name", ["ms210-conv-fault", "probe-tensor-mix-fault"])
def test_the_tree_holds_every_node_once(own_api, samples, name):
    path = f"/dumps/{own_api.register(samples / name)}/nodes"

    def below(scope):
        for entry in own_api.all(path, scope=scope, limit=7):
            found = [entry["id"]] if entry["id"] else list(below(entry["scope"]))
            assert entry["id"] or len(found) == entry["descendants"]
            yield from found

    assert sorted(below("")) == [each["id"] for each in own_api.all(path)]


def test_source_is_shown_only_from_a_matching_file_under_a_root(copy_of, tmp_path):
    dump = copy_of("probe-stats-l1-fault")
    mapped = (dump / "source").rename(dump.parent / "checkout") / "train.py"
    script = mapped.read_text()
    with serving([dump.parent], tmp_path / "state", source_map={"/srv/demo/torchjob": str(mapped.parent)}) as api:

        def lines():
            return node(api, dump, "Torch.log.0.forward")["source"]["lines"]

        mapped.write_bytes(b"\xef\xbb\xbf" + script.replace("\n", "\r\n").encode())
        assert [each["text"] for each in lines()] == script.splitlines()[16:23]
        mapped.write_text("# edited since\n" + script)
        assert lines() == []
        mapped.unlink()
        (tmp_path / "outside.py").write_text(script)
        mapped.symlink_to(tmp_path / "outside.py")
        assert lines() == []


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("◀⥁✓construct", "backward pass of the loop body, in the true branch, of construct"),
        (
            "210_199_102_◂5_↵↓construct.Net.824",
            "backward pass of the loop header, in the code after a branch, of construct.Net.824",
        ),
        ("▸18_2↓construct", "forward pass of the code after the loop of construct"),
        ("▸фh", "forward pass of the value merged across branches of h"),
        (
            "L-G-@↓↓f",
            "the combination of alike graphs of the list comprehension of the iterator of the code after the loop of f",
        ),
        ("equiv_13_h", "the equivalent of h"),
        ("✗☃construct", "the false branch of ☃construct"),
    ],
)
def test_markers(label, text):
    assert decode(label).text == text


def test_ordinary_names_have_no_markers():
    assert [decode(name) for name in ("2_layer", "equivalence", "Log-op47", "")] == [None] * 4


def test_the_users_frame():
    framework, library = "/env/site-packages/torch/nn/linear.py", "/env/site-packages/models/llama.py"
    stack = tuple(Frame(file, 1, "") for file in (framework, library, "/home/train.py"))
    assert [user_frame(stack[:depth]).file for depth in (3, 2, 1)] == ["/home/train.py", library, framework]


def test_the_line_that_calls_a_modules_hook_is_not_the_librarys(samples, diagnose):
    origin = diagnose(samples / "msprobe-cases/stages")["origin"]
    assert "hook(" in origin["stack"][0]["code"]
    assert origin["library_source"] is None
    hook, *others = (Frame(**each) for each in origin["stack"])
    model = Frame("/env/site-packages/models/llama.py", 1, "x = self.mlp(x)")
    assert library_frame((hook, model, *others)) == model
