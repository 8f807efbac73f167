"""Sums a comparison's pairs up: the final one, the worst, the unpaired, and a checkpoint's layers."""

import re

import numpy as np

from dumpscope.catalog.name_patterns import natural_order
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.judged_step import JudgedStep
from dumpscope.comparison.pair_table import BASES, STATUSES
from dumpscope.graph.call_table import Phase
from dumpscope.model.arrays import Array
from dumpscope.model.comparison import Comparison, Layer, PairStatus, PairSummary
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.indexed_tensor import IndexedTensor, public_iteration

_MOST_LISTED = 10
_MOST_LAYERS = 1000
_NUMBERED_SCOPE = re.compile(r".*?(?<![^./])\d+(?=[./])")


def add_step(result: Comparison, judged: JudgedStep, omitted: list[list[IndexedTensor]], is_shown: bool) -> None:
    """`is_shown` says whether this is the step to describe."""
    step = judged.step
    errors = step.table.errors()
    ranked = np.nan_to_num(errors, posinf=np.inf)
    ranked[list(judged.judgement.notes) if judged.judgement else []] = 0  # their errors mean nothing
    roles = np.append(step.left.columns.role, "")[step.matches.left]
    if ranked[roles == "weight"].any():  # an optimizer's state only follows them
        ranked[roles == "optimizer_state"] = 0
    worst = [
        _summary(step, place, errors) for place in np.argsort(-ranked, kind="stable")[:_MOST_LISTED] if ranked[place]
    ]
    result.worst = _distinct(sorted(result.worst + worst, key=lambda each: -(each.error or 0)))
    misshaped = np.flatnonzero(step.table.having("shape_mismatch"))[:_MOST_LISTED]
    if not judged.inputs_differ:
        result.misshaped = _distinct(result.misshaped + [_summary(step, place, errors) for place in misshaped])
    if not judged.is_port:
        sides: dict[PairStatus, list[str]] = {"left_only": result.left_only, "right_only": result.right_only}
        for (status, names), needed in zip(sides.items(), omitted, strict=True):
            lone = step.table.objects["node"][step.table.having(status)]
            first = set(lone).intersection(each.node for each in needed)
            names[:] = list(dict.fromkeys([*names, *sorted(lone, key=lambda name: name not in first)]))[:_MOST_LISTED]
    if is_shown:
        final = judged.final if judged.is_port else _final(step)
        is_unknown = any(omitted) or (judged.inputs_differ and judged.gaps)
        result.final = None if final is None or is_unknown else _summary(step, final, errors)
        result.layers = _layers(step, errors)


def _distinct(pairs: list[PairSummary]) -> list[PairSummary]:
    """Each tensor for one step only."""
    found: dict[tuple[str, str, str], PairSummary] = {}
    for each in pairs:
        found.setdefault((each.node, each.io, each.slot), each)
    return list(found.values())[:_MOST_LISTED]


def _summary(step: ComparedStep, place: int, errors: Array) -> PairSummary:
    row = step.table.rows[place]
    return PairSummary(
        right_node=step.right.columns.node[step.matches.right[place]],
        iteration=public_iteration(int(row["iteration"])),
        rank=int(row["rank"]),
        left_id=int(row["left"]),
        status=STATUSES[row["status"]],
        basis=BASES[row["basis"]],
        error=None if np.isnan(errors[place]) else float(errors[place]),
        **{name: step.table.objects[name][place] for name in ("node", "io", "slot", "note")},
    )


def _final(step: ComparedStep) -> int | None:
    """The place of the last array that a module returned, or else of the forward pass's last float result."""
    columns, table, places = step.left.columns, step.left.table, np.flatnonzero(step.is_measured)
    rows = step.matches.left[places]
    calls = table.call_of_row[rows]
    chosen = (table.phases[calls] == Phase.FORWARD) & (columns.role[rows] == "activation") & table.is_output[rows]
    if len(backward := np.flatnonzero(table.phases == Phase.BACKWARD)):
        chosen &= calls < backward[0]
    if step.aligned and (sliced := np.isin(rows, [r for r, each in step.aligned.items() if each.is_sliced])).any():
        chosen &= sliced
    of_modules = table.having(lambda traits: traits.is_module)[calls] & (columns.size[rows] > 1)
    latest = places[chosen][np.lexsort((calls[chosen], of_modules[chosen]))[::-1]]
    return next((int(each) for each in latest if is_float(columns.encoding[step.matches.left[each]].dtype)), None)


def _layers(step: ComparedStep, errors: Array) -> list[Layer]:
    saved = [
        np.append((side.columns.op_type == NO_OPERATION) & (side.columns.role == "weight"), False)[rows]
        for side, rows in ((step.left, step.matches.left), (step.right, step.matches.right))
    ]
    layers: dict[str, Layer] = {}
    for place in np.flatnonzero(saved[0] | saved[1]).tolist():
        node, status = step.table.objects["node"][place], STATUSES[step.table.rows["status"][place]]
        name = found[0] if (found := _NUMBERED_SCOPE.match(node)) else node.rpartition(".")[0] or node
        layer = layers.setdefault(name, Layer(name=name))
        if status not in ("undecided", "unreadable"):
            count = status if status in ("identical", "left_only", "right_only") else "changed"
            setattr(layer, count, getattr(layer, count) + 1)
        if errors[place] > ((layer.worst.error or 0) if layer.worst else 0):
            layer.worst = _summary(step, place, errors)
    return [layers[name] for name in sorted(layers, key=natural_order)[:_MOST_LAYERS]]
