"""Leaving the downstream calls untraced changes no judgement."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.api import Api
from dumpscope.catalog import steps
from dumpscope.catalog.structures import NodeIndex
from dumpscope.diagnosis.downstream import downstream_calls
from dumpscope.diagnosis.expected_non_finite import mark_expected
from dumpscope.diagnosis.faults import StepFaults
from dumpscope.diagnosis.traces import NonFiniteTraces
from dumpscope.graph.step_graph import StepGraph
from dumpscope.graph.step_loader import load_step
from dumpscope.graph.step_structure import StepStructure
from dumpscope.server import Server
from dumpscope.settings import Settings
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.stats import TensorStats
from dumpscope.tensors.tensor_columns import TensorColumns

NODES = ("Torch.mul", "Torch.add", "Tensor.view", "Tensor.copy_", "Torch.empty", "Torch.where", "Torch.isnan")
NODES += ("Torch.softmax", "Tensor.addcdiv_", "Module.Block", "Distributed.all_reduce")
VALUES = st.tuples(st.sampled_from([1, 4]), st.sampled_from(["NaN", "NaN", "NaN", "-Inf", "finite"]))
CALLS = st.tuples(st.sampled_from(NODES), st.lists(VALUES, max_size=2), VALUES, st.booleans())


def reasons(graph, downstream):
    traces = NonFiniteTraces(graph, set(), downstream)
    mark_expected(traces)
    roots = [(each.call.index, each.tensor.id) for each in traces.all if each.is_root]
    return roots, [(trace := traces.of(tensor)) and (trace.reason or "unexpected") for tensor in graph.tensors]


def judgement(step):
    fault = step.first_fault()
    return {
        "fault": fault and (fault.kind, fault.tensor.id, sorted(step.nodes_infected_after(fault.call))),
        "reaches weights": step.reaches_weights,
    }


def graph_of(calls):
    tensors = []
    for number, (name, inputs, output, with_parameter) in enumerate(calls):
        slots = [("input", str(slot), value) for slot, value in enumerate(inputs)] + [("output", "0", output)]
        if with_parameter and name.startswith("Module"):
            slots.insert(-1, ("parameter", "weight", (4, "NaN")))
        for io, slot, (size, holds) in slots:
            stats = TensorStats(size, holds == "NaN", False, holds == "-Inf", max=None if holds == "NaN" else 1.0)
            what = (
                "",
                f"{name}.{number}.forward",
                name.split(".")[1],
                "weight" if io == "parameter" else "activation",
                io,
                slot,
            )
            when = 0, 0, 0, len(tensors), 0, False, None, False, False
            tensors.append(
                IndexedTensor(
                    len(tensors) + 1, 1, 1, number, *what, *when, "", None, 0, Encoding("float32", (size,)), stats
                )
            )
    return StepGraph(TensorColumns.of(tensors), StepStructure(NodeIndex({})))


@settings(max_examples=600)
@given(st.lists(CALLS, min_size=1, max_size=12))
def test_on_made_up_steps(calls):
    graph = graph_of(calls)
    downstream = downstream_calls(graph, set())
    assert reasons(graph, downstream) == reasons(graph, np.zeros_like(downstream))


def test_on_real_dumps_where_it_spares_many_calls(samples, tmp_path):
    paths = sorted(samples.glob("models/faulty-*"))
    spared = traced = 0
    with (
        Server(Settings(roots=[samples], state=tmp_path, port=0), embedded=True) as server,
        Api(server.url, server.token) as api,
    ):
        for dump in map(api.register, paths):
            with server.catalog.reading() as connection:
                graphs = [load_step(connection, dump, *step[:2]) for step in steps.of_dump(connection, dump)]
            for graph in graphs:
                step = StepFaults(graph, set(), False, lambda *_: False)
                assert judgement(step) == judgement(step.fully_traced())
                if step.downstream.any():
                    spared, traced = spared + step.downstream.sum(), traced + len(step.traces.calls)
    assert spared > traced / 2
