"""Infers a node's role, such as weight or gradient, from the graphs or else from its name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from dumpscope.formats.mindspore.file_names import PARAMETER
from dumpscope.formats.records import NodeRecord
from dumpscope.model.tensors import Role

# The patterns accept `_` for `.` and `/`, because file names are flattened.
_OPTIMIZERS = "Momentum|SGD|ASGD|Adam[A-Za-z]*|AdaMax|Ada[Ff]actor|Adagrad|Adadelta|Lamb|LARS|RMS[Pp]rop|Rprop|FTRL"
_OPTIMIZER_SCOPE = re.compile(rf"[/_](?:optimizer|optim|opt)-|-(?:{_OPTIMIZERS})[/_]")
_UPDATE = re.compile(r"(?:Fused)?(?:Sparse)?(?:Apply(?!Rotary)[A-Z]\w*|Adam\w*|LazyAdam|Ftrl|SGD|Lamb)")
_BACKWARD_TYPE = re.compile(r"(?<!Stop)Grad(?![a-z])|Backprop|Backward")
_STATE = re.compile(
    r"(?:(?:optimizer|opt)[._])?(?:"
    r"(?:moments?[12]?|accum|adam_[mv]|lamb_[mv]|exp_avg|max_exp_avg|mean_square|mean_grad|vhat)[._].+"
    r"|(?:learning_rate|weight_decay)(?:_group_\d+)?|momentum|global_step|beta[12]_power"
    r"|loss_scale|scale_sense|(?:current|last_overflow)_iterator_step)"
)
_BATCH = re.compile(r"(?:inputs?|args?|data|labels?|targets?|images?|batch|[xy])_?\d*|input_ids|\w*mask")
_CONSTANT = re.compile(r"(?:Default(?:--|_))?data-\d+|cst\d+")
_MARKERS = "▸▶◂◀фΦ▲▼▽∇"
_PASSED_ON = re.compile(rf"[{_MARKERS}]|equiv(?!al)|\[(?:Parameter|CNode|ValueNode)]|(?:Parameter|CNode)_\d+$|\d+$")


@lru_cache(maxsize=1 << 16)
def role_by_name(op_type: str, name: str) -> Role:
    if op_type != PARAMETER:
        return operation_role(op_type, name, "/" not in name and bool(_BACKWARD_TYPE.search(op_type)))
    if _CONSTANT.fullmatch(name):
        return "constant"
    if _STATE.fullmatch(name):
        return "optimizer_state"
    if _PASSED_ON.match(name):
        return "activation"
    return "input" if _BATCH.fullmatch(name) else "weight"


def operation_role(op_type: str, name: str, has_forward: bool) -> Role:
    if name.startswith(("Gradients/", "Gradients_")):
        return "gradient"
    if _UPDATE.fullmatch(op_type) or _OPTIMIZER_SCOPE.search(name):
        return "optimizer_state"
    return "gradient" if has_forward else "activation"


def parameter_roles(persistent: dict[str, bool | None], operations: Sequence[NodeRecord]) -> dict[str, Role]:
    """`persistent` says of each graph parameter whether it keeps its value between steps, where that is known."""
    updated = set()
    readers: dict[str, set[Role | None]] = defaultdict(set)
    for operation in operations:
        for edge in operation.inputs:
            if edge.producer in persistent:
                # A subgraph receives `fc.weight` as `▸fc.weight`.
                name = edge.producer.lstrip(_MARKERS)
                readers[name].add(operation.role)
                if edge.slot == "0" and _UPDATE.fullmatch(operation.op_type):
                    updated.add(name)

    def role_of(name: str) -> Role:
        if persistent.get(original := name.lstrip(_MARKERS)):
            name = original
        named = role_by_name(PARAMETER, name)
        if not persistent[name] and named == "activation":
            return named
        if name in updated:
            return "weight"
        if persistent[name] is False:
            return "input"
        if named == "optimizer_state" or readers[name] == {"optimizer_state"}:
            return "optimizer_state"
        return "weight" if persistent[name] else named

    return {name: role_of(name) for name in persistent}
