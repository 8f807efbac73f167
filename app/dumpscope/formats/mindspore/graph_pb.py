"""Reads a graph's `.pb` file: a `ModelProto`, or a bare `GraphProto`."""

from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore import protobuf_messages
from dumpscope.formats.mindspore.graph import Constant, Graph, Operation

_TENSOR = 14


def parse_pb(content: bytes) -> Graph:
    message = _graph_message(content)
    graph = Graph(parameters={_text(parameter.name): None for parameter in message.parameters})
    for node in message.nodes:
        key, op_type = _text(node.name), _text(node.op_type)
        name = _text(node.full_name) or f"{_text(node.scope)}/{op_type}-op{key}"
        inputs = [_text(edge.name) for edge in node.inputs if not edge.control]
        graph.operations.append(Operation(key, op_type, name, inputs, _text(node.source)))
    for constant in message.constants:
        value = _printed(constant.value)
        is_tensor = value is None and constant.value.dtype in (0, _TENSOR)
        graph.constants[_text(constant.key)] = Constant(_text(constant.full_name), value, is_tensor)
    return graph


def _graph_message(content: bytes) -> Any:
    with suppress(DecodeError):
        if (bare := protobuf_messages.Graph.FromString(content)).nodes:
            return bare
    with suppress(DecodeError):
        if (model := protobuf_messages.Model.FromString(content)).HasField("graph"):
            return model.graph
    raise Unreadable("it is cut short, or is not a MindSpore graph; copy it again from the run")


def _printed(value: Any) -> str | None:
    if value.items:
        items = [_printed(item) for item in value.items]
        known = [item for item in items if item is not None]
        if len(known) < len(items):
            return None
        return f"({known[0]},)" if len(known) == 1 else f"({', '.join(known)})"
    if value.HasField("single"):
        return str(np.float32(value.single))
    if value.HasField("text"):
        return repr(_text(value.text))
    for field in "flag", "signed", "unsigned", "double":
        if value.HasField(field):
            return repr(getattr(value, field))
    return None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
