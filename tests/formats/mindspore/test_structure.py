import re
from collections import Counter

import pytest

from dumpscope.formats.mindspore import MindSpore
from dumpscope.formats.records import CONSTANT_ITERATION, Edge, Frame
from tests.formats.indexing import files_at, index
from tests.formats.mindspore.wire import field


def structure_of(path):
    with files_at(path.parent) as files:
        return MindSpore().structure(files, (path.name,))


def remove(top, *patterns):
    for pattern in patterns:
        for path in top.rglob(pattern):
            path.unlink()


def names_by_file(top):
    return {tensor.path: tensor.name for tensor in index(top).tensors if tensor.node}


@pytest.mark.parametrize("name", ["ms20-conv-fault", "ms20-flow-fault", "ms210-conv-fault"])
def test_each_dumped_input_equals_the_output_that_its_edge_names(samples, name):
    tensors = index(samples / name).tensors
    outputs = {}
    for t in tensors:
        if t.io == "output":
            outputs.setdefault((t.folder.graph, t.iteration, t.name, t.slot), []).append(t.values().tobytes())
    compared = 0
    for t in (tensor for tensor in tensors if tensor.io == "input"):
        edge = next((edge for edge in t.node.inputs if edge.slot == t.slot), None)
        if edge is None:
            assert numbers_in(dict(t.node.arguments)[t.slot]) == t.values().ravel().tolist()
        elif not edge.producer.endswith(("weight", "bias")):  # their files hold the value after the update
            for iteration in t.iteration, CONSTANT_ITERATION:
                if produced := outputs.get((t.folder.graph, iteration, edge.producer, edge.producer_slot)):
                    assert t.values().tobytes() in produced
                    compared += 1
    assert compared > 30


def numbers_in(argument):
    return [int({"True": 1, "False": 0}.get(word, word)) for word in re.findall(r"-?\w+", argument)]


@pytest.mark.parametrize("name", ["ms20-flow-fault", "ms210-flow-fault"])
def test_forward_links_cross_graphs(samples, name):
    found = index(samples / name)
    backward = next(node for node in found.nodes if node.op_type == "SqrtGrad")
    forward = next(node for node in found.nodes if node.op_type == "Sqrt")
    assert (backward.graph, forward.graph, backward.forward) == (15, 13, (forward.name,))
    assert (forward.stack[0].line, backward.stack) == (38, ())
    assert not {"Load", "Depend", "MakeTuple", "TupleGetItem", "UpdateState"} & {node.op_type for node in found.nodes}


def test_def_frames_only_name_the_function(samples):
    stack = index(samples / "ms210-conv-fault").node("/Log-op0").stack
    assert stack[:2] == (
        Frame("/srv/demo/conv/train.py", 25, "return self.log(shifted)", "construct"),
        Frame("/srv/demo/conv/train.py", 41, "x = self.features(x, eps)", "construct"),
    )
    assert not any(frame.code.startswith("def ") for frame in stack)


def test_roles(samples):
    roles = {node.name: node.role for node in index(samples / "hard-cases/ms210-scaler").nodes}
    expected = {
        "optimizer.net.w1": "weight",
        "optimizer.moments.net.w1": "optimizer_state",
        "optimizer.global_step": "optimizer_state",
        "Default/optimizer-Momentum/AssignAdd-op0": "optimizer_state",
        "floor": "input",
        "Parameter_82": "activation",
        "Default/net-Net/Sqrt-op0": "activation",
        "Expand/_SumExt/ReduceSum-op0": "activation",
        "Expand/_PowTensorScalar/Pow-op0": "gradient",
    }
    assert {name: roles[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["ms20-conv-fault", "ms210-conv-fault"])
def test_names_alone_give_parameters_the_roles_that_the_graph_does(samples, name):
    parameters = [t for t in index(samples / name).tensors if t.op_type == "Parameter" and t.node]
    assert {t.role for t in parameters} >= {"weight", "optimizer_state", "input"}
    assert [t.role for t in parameters] == [t.node.role for t in parameters]


@pytest.mark.parametrize("name", ["ms20-flow-fault", "ms210-flow-fault", "ms210-names", "hard-cases/ms210-scaler"])
def test_the_text_graph_and_the_order_stand_in_for_the_binary(copy_of, name):
    def described():
        return {(n.graph, n.name): n._replace(inputs=(), arguments=()) for n in index(top).nodes if "/" in n.name}

    top = copy_of(name)
    full, nodes = names_by_file(top), described()
    remove(top, "*.pb")
    assert (names_by_file(top), described()) == (full, nodes)
    remove(top, "*.ir")
    from_order = names_by_file(top)
    assert from_order.items() <= full.items()
    stems = Counter(name.rpartition("-op")[0] for _, name in nodes)
    unambiguous = {file for file, name in full.items() if stems[name.rpartition("-op")[0]] == 1}
    assert unambiguous
    assert unambiguous <= from_order.keys()


def test_a_broken_graph_file_is_one_problem(copy_of):
    top = copy_of("ms210-flow-fault")
    full = names_by_file(top)
    (top / "rank_0/graphs/ms_output_trace_code_graph_0.pb").write_bytes(b"\xff" * 9)
    assert [problem.file for problem in index(top).problems] == ["rank_0/graphs/ms_output_trace_code_graph_0.pb"]
    assert names_by_file(top) == full
    remove(top, "*graph_0.ir", "*graph_0.csv")
    remaining = names_by_file(top)
    assert remaining.items() < full.items()
    assert len(remaining) > len(full) / 2


@pytest.mark.parametrize(
    ("file", "label"),
    [
        ("ms20/13_validate_0043.ir", "212_201_118_◂6_↻↓construct.Net.843"),
        ("ms210/21_validate_0079.ir", "220_209_111_◂16_↻↓__main___Net_construct_464"),
    ],
)
def test_front_end_ir_gives_each_node_its_function_graph(samples, file, label):
    structure = structure_of(samples / "ms-save-graphs-ir" / file)
    by_type = {node.op_type: node for node in structure.nodes}
    assert not structure.problems
    assert max(Counter(node.name for node in structure.nodes).values()) == 1
    assert (by_type["TanhGrad"].subgraph, by_type["TanhGrad"].forward) == (label, (by_type["Tanh"].name,))
    assert by_type["TanhGrad"].forward_stacks[0][0].line == 35


def test_ir_of_1_2(tmp_path):
    (tmp_path / "a.ir").write_text(
        "%para1_x : <Tensor[Float32]x[const vector][2]>\n"
        "subgraph @kernel_graph_0() {\n"
        "  %0(y) = Log(%para1_x)\n"
        "      : (<Tensor[Float32]x[const vector][2]>) -> (<Tensor[Float32]x[const vector][2]>)\n"
        "      : (Default/net/Log-op3)\n"
        "      # In file /a/train.py(12)/        y = log(x / 2)/\n"
        "}\n"
    )
    log = structure_of(tmp_path / "a.ir").nodes[0]
    assert (log.name, log.inputs) == ("Default/net/Log-op3", (Edge("0", "x", "0"),))
    assert log.stack == (Frame("/a/train.py", 12, "y = log(x / 2)"),)


def node(key, op_type, *inputs, source=""):
    edges = b"".join(field(1, field(1, name)) for name in inputs)
    return field(1, edges + field(2, key) + field(3, op_type) + field(8, f"A/{op_type}-op{key}") + field(9, source))


def test_bare_graph_with_old_tuple_nodes_and_a_long_chain(tmp_path):
    chain = b"".join(node(str(key), "Depend", str(key - 1)) for key in range(3, 5000))
    (tmp_path / "a.pb").write_bytes(
        node("1", "Split", "x")
        + node("2", "tuple_getitem", "1", "cst1")
        + chain
        + node("5000", "make_tuple", "4999", "x")
        + node("5001", "AddN", "5000", "1")
        + field(3, field(1, "x"))
        + field(5, field(1, "cst1") + field(2, field(3, 1)))
    )
    split, add, _ = structure_of(tmp_path / "a.pb").nodes
    assert add.inputs == (Edge("0", split.name, "1"), Edge("1", "x", "0"), Edge("2", split.name, "0"))


def test_several_forward_candidates_and_a_statement_of_several_lines(tmp_path):
    source = (
        "# Corresponding forward node candidate:\n"
        "#  - In file /a.py:3~4, 8~9/y = f(x,/\n#    In file /a.py:2~9, 4~9/def g(x):/\n"
        "#  - In file /a.py:20/h(x)/\n"
    )
    content = field(1, field(2, "1") + field(3, "Mul") + field(8, "Gradients/Mul-op1") + field(9, source))
    (tmp_path / "a.pb").write_bytes(content)
    [mul] = structure_of(tmp_path / "a.pb").nodes
    assert mul.forward_stacks == ((Frame("/a.py", 3, "y = f(x,", "g"),), (Frame("/a.py", 20, "h(x)"),))
